import shutil

import pytest

from bert_core.backup.destinations import open_destination
from bert_core.backup.save import back_up
from bert_core.errors import UserError
from bert_core.storage.record import RunRecord, RunStatus
from bert_core.storage.store import Spec
from bert_core.workspace import Workspace
from bert_pipeline.nightly.model_line import Attempt, ModelLine
from bert_pipeline.runs.garbage import find_garbage
from bert_pipeline.runs.resolve_model import resolve_model, task_models_meant
from tests.support.hub import Hub
from tests.support.runs import holding


@pytest.fixture
def line(tmp_path):
    return ModelLine(Workspace(tmp_path / "home"), "news")


def night(line, run, outcome="promoted", task="topics", version=""):
    """Each model's config.json holds the model's name."""
    store, outputs = line.workspace.store, {}
    for kind in ("tokenizer", "train"):
        outputs[kind] = store.build(
            Spec(kind, 1, {"run": run}), holding({"model/config.json": run.encode()})
        ).manifest.key
    build = holding({f"models/{task}/config.json": f"{run}/{task}{version}".encode()}, **{task: {}})
    outputs["evaluate"] = store.build(Spec("evaluate", 1, {"run": run + version}), build).manifest.key
    record = RunRecord(
        name=run, alias=f"my-{run}", status=RunStatus.FINISHED, request="", settings={}, pins={}, outputs=outputs
    )
    record.write(line.workspace.runs / run)
    place = back_up(line.workspace, run, open_destination(line.backup_url)).url.rpartition("/")[2]
    keys = {kind: outputs[kind] for kind in ("train", "evaluate")}
    line.record(Attempt(outcome=outcome, run=run, fingerprint=run, place=place, fine_tuned=[task], **keys))


def model_named(name, line):
    return (resolve_model(name, line.workspace) / "config.json").read_text()


def linked(line):
    return {link.name: (link / "config.json").read_text() for link in line.folder.glob("latest*")}


def test_the_latest_names_follow_promotion_and_rollback_and_no_rejected_night(line):
    night(line, "a")
    night(line, "b", task="moods")
    night(line, "b", "rejected", "moods", version=" with other labels")
    assert linked(line) == {"latest": "b", "latest-moods": "b/moods"}
    assert [model_named(name, line) for name in ("news@latest", "news@latest/moods", "my-a/topics")] == [
        "b",
        "b/moods",
        "a/topics",
    ]
    assert task_models_meant("news@latest", line.workspace) == ["news@latest/moods"]
    line.roll_back(None)
    assert linked(line) == {"latest": "a", "latest-topics": "a/topics"}


def test_gc_spares_the_promoted_models_and_a_lost_one_comes_back_from_the_backup(line):
    for run, outcome in (("a", "promoted"), ("b", "rejected")):
        night(line, run, outcome)
    find_garbage(line.workspace, keep=0).free()
    (kept,) = line.workspace.store.root.glob("evaluate/[!.]*")
    assert linked(line)["latest-topics"] == "a/topics"
    shutil.rmtree(kept)
    assert model_named("news@latest/topics", line) == "a/topics"


def test_gc_frees_a_baselines_models_with_their_run_and_spares_those_that_evaluate_named(line):
    night(line, "a", "rejected")
    store, record = line.workspace.store, RunRecord.read(line.workspace.runs / "a")
    unnamed, named = (
        store.build(Spec("evaluate", 1, {"of": n}), holding({"models/topics/config.json": bytes(n)})) for n in (1, 2)
    )
    (named.folder / "models/topics/README.md").write_text("A card")
    record.outputs |= {"evaluate-baseline-1": unnamed.manifest.key, "evaluate-baseline-2": named.manifest.key}
    record.write(line.workspace.runs / "a")
    find_garbage(line.workspace, keep=0).free()
    assert list(store.root.glob("evaluate/[!.]*")) == [named.folder]


def test_a_name_that_is_not_there_says_what_is_and_a_runs_name_hides_no_owner_on_the_hub(line, monkeypatch, tmp_path):
    night(line, "a")
    with Hub() as hub:
        hub.replace_the_real_one(monkeypatch, tmp_path / "cache")
        hub.repositories["my-a/public"] = {"config.json": b"from the Hub", "model.safetensors": b"weights"}
        assert model_named("my-a/public", line) == "from the Hub"
        for name, message in {"my-a/topic": "It has one for topics", "old@latest": "There is no old@latest"}.items():
            with pytest.raises(UserError, match=message):
                resolve_model(name, line.workspace)
