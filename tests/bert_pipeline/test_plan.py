import bz2

import pytest

from bert_core.errors import UserError
from bert_core.settings.options import resolve_settings
from bert_core.storage.recorder import RunRecorder
from bert_core.workspace import Workspace
from bert_pipeline.plan.plan import make_plan
from bert_pipeline.plan.request import Request
from corpus.sources.resolve import sharing_pins
from tests.support import texts


def plan_of(settings, workspace):
    return make_plan(Request(settings, workspace))


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def test_latest_stays_pinned_until_the_run_is_finished(tmp_path, mirror):
    workspace = Workspace(tmp_path)
    settings = resolve_settings("demo", f"corpus.mirror={mirror.url}", corpus="wikipedia:en")
    mirror.add_dump("20260101", [bz2.compress(b"old")])
    first = plan_of(settings, workspace)
    recorder = RunRecorder.begin(workspace.runs, first.record)

    mirror.add_dump("20260201", [bz2.compress(b"new")])
    assert plan_of(settings, workspace).record == first.record
    recorder.finish()
    fresh = plan_of(settings, workspace).record
    assert fresh.pins["dumps"]["wikipedia:en"]["date"] == "20260201"
    assert fresh.name != first.record.name


def test_a_dump_stays_pinned_across_until_and_a_changed_rate_but_not_once_released(tmp_path, mirror):
    workspace = Workspace(tmp_path)

    def plan(*settings):
        given = resolve_settings("demo", [f"corpus.mirror={mirror.url}", *settings], corpus="wikipedia:en")
        return plan_of(given, workspace).record

    def date(*settings):
        return plan(*settings).pins["dumps"]["wikipedia:en"]["date"]

    mirror.add_dump("20260101", [bz2.compress(b"old")])
    first = plan("until=balance")
    (recorder := RunRecorder.begin(workspace.runs, first)).finish()
    mirror.add_dump("20260201", [bz2.compress(b"new")])
    assert [date(), date("train.learning_rate=0.1"), date("until=balance")] == ["20260101", "20260101", "20260201"]
    recorder.release_pins()
    assert date() == "20260201"


def test_the_runs_of_a_sweep_share_a_dump_also_when_the_sweep_is_resumed(tmp_path, mirror):
    workspace = Workspace(tmp_path)

    def begin(steps):
        settings = resolve_settings("demo", f"corpus.mirror={mirror.url}", corpus="wikipedia:en", steps=steps)
        return RunRecorder.begin(workspace.runs, plan_of(settings, workspace).record)

    mirror.add_dump("20260101", [bz2.compress(b"old")])
    with sharing_pins():
        (first := begin(1)).finish()
        mirror.add_dump("20260201", [bz2.compress(b"new")])
        assert begin(2).record.pins == first.record.pins
    with sharing_pins():
        for steps in (1, 2, 3):
            (again := begin(steps)).finish()
            assert again.record.pins == first.record.pins
    assert begin(4).record.pins["dumps"]["wikipedia:en"]["date"] == "20260201"


def test_a_night_that_broke_off_in_training_keeps_its_files_while_they_last(tmp_path):
    workspace, old = Workspace(tmp_path), texts.write_corpus(tmp_path / "text/1.jsonl", ["Old."])
    settings = resolve_settings("demo", corpus=str(old.parent), nightly="retrain")
    first = plan_of(settings, workspace)
    recorder = RunRecorder.begin(workspace.runs, first.record.model_copy())
    texts.write_corpus(tmp_path / "text/2.jsonl", ["New."])
    assert len(plan_of(settings, workspace).sources) == 2

    recorder.note_training("key")
    again = plan_of(settings, workspace)
    assert (again.record, again.sources) == (first.record, first.sources)
    texts.write_corpus(old, ["Corrected."])
    assert len(plan_of(settings, workspace).sources) == 2


def test_only_the_demo_needs_no_task_from_outside(tmp_path):
    plan = plan_of(resolve_settings("demo"), Workspace(tmp_path))
    assert (plan.tasks, list(plan.baselines)) == ({"word-order": None}, ["start"])
    plan = plan_of(resolve_settings("demo", mrpc=texts.write_mrpc(tmp_path / "mrpc")), Workspace(tmp_path))
    assert (list(plan.tasks), plan.baselines) == (["mrpc"], {})
    (tmp_path / "mine.yaml").write_text("extends: demo\n")
    assert plan_of(resolve_settings(str(tmp_path / "mine.yaml")), Workspace(tmp_path)).tasks == {"word-order": None}
    corpus = str(texts.write_corpus(tmp_path / "corpus.jsonl", ["Text."]))
    (tmp_path / "demo.yaml").write_text("train:\n  steps: 1\n")
    for recipe in ("bert-tiny", str(tmp_path / "demo.yaml")):
        with pytest.raises(UserError, match="MRPC cannot be downloaded"):
            plan_of(resolve_settings(recipe, corpus=corpus), Workspace(tmp_path))
    assert plan_of(resolve_settings("bert-tiny", "evaluate.tasks=[]", corpus=corpus), Workspace(tmp_path)).tasks == {}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"model_type": "gpt2"}', "takes BERT, Megatron-BERT, ModernBERT, RoBERTa, XLM-R and DistilBERT"),
        ('{"model_type": "bert", "max_position_embeddings": 16}', "Lower samples.length"),
        ('{"model_type": "bert", "vocab_size": 8}', "more tokens than"),
        ('{"model_type": "bert"}', "holds no weights"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_at_the_start(tmp_path, config, message):
    texts.write_vocabulary(tmp_path / "model").with_name("config.json").write_text(config)
    with pytest.raises(UserError, match=message):
        plan_of(resolve_settings("demo", init_from=str(tmp_path / "model")), Workspace(tmp_path))


def test_results_are_not_written_over_inputs(tmp_path):
    corpus = str(texts.write_corpus(tmp_path / "text/corpus.jsonl", ["Text."]).parent)
    for folder, message in [("text/out", "lies in the corpus"), ("out", "would write over the model")]:
        given = {"corpus": corpus, "init_from": str(tmp_path / "out/model")}
        with pytest.raises(UserError, match=message):
            plan_of(resolve_settings("demo", f"train.output_dir={tmp_path / folder}", **given), Workspace(tmp_path))


def test_a_recipes_mrpc_is_glues_also_beside_a_folder_of_that_name_and_a_broken_baseline_shows_at_once(tmp_path):
    texts.write_mrpc(tmp_path / "mrpc")
    (recipe := tmp_path / "r.yaml").write_text("corpus: {sources: [python:docs]}\nevaluate: {tasks: [mrpc]}")
    assert plan_of(resolve_settings(str(recipe)), Workspace(tmp_path)).tasks["mrpc"].metrics == ("accuracy", "f1")
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(UserError, match="holds no weights"):
        plan_of(resolve_settings(str(recipe), baseline=str(tmp_path)), Workspace(tmp_path))
