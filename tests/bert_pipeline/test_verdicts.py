"""Follows a verdict from the stored answers to each place that shows it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bert_cli.commands.runs.compare import compare_runs
from bert_cli.display import summary
from bert_core.backup.restore import restore
from bert_core.scores.answers import baseline_scores, compare_outputs
from bert_core.scores.wording import gain_in_a_line
from bert_core.settings.options import resolve_settings
from bert_core.storage.record import RunRecord
from bert_core.storage.store import Spec
from bert_core.workspace import HOME_VARIABLE, Workspace
from bert_pipeline.reports import markdown as report
from bert_pipeline.reports.facts import Results
from bert_pipeline.reports.pages import html_report, model_card
from corpus.labelled.task import CORRELATIONS, ENTITY_F1, Example, Task
from tasks.evaluate import count_baselines_work
from tasks.run import StageResult
from training.evaluation.scores import record_scores, score

LABELS = np.arange(200) % 2
TASK = Task(name="toy", train=[], dev=[Example(f"secret {row}", None, int(label)) for row, label in enumerate(LABELS)])


def right_on(rows):
    return np.where(np.arange(len(LABELS)) < rows, LABELS, 1 - LABELS)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv(HOME_VARIABLE, str(tmp_path))
    return Workspace.current()


@pytest.fixture
def released(workspace):
    """The record of a run whose scores were stored without the answers."""
    restored = restore(workspace, str(Path(__file__).parents[1] / "fixtures/version-1/backup"))
    return RunRecord.read(workspace.runs / restored.run)


@pytest.fixture
def results(workspace, released):
    results = Results.of(released, workspace.store)
    results.train |= {"heldout_loss": 4, "unigram_loss": 6, "curve": [{"step": 0, "heldout_loss": 9}]}
    return results


@pytest.fixture
def evaluated(workspace):
    def output(*answers, task=TASK):
        seeds = [
            {"seed": seed, **score(task, each), "one_answer": len(set(each)) == 1, "answers": each.tolist()}
            for seed, each in enumerate(answers)
        ]
        spec = Spec("evaluate", 0, {"seeds": seeds}, {"task": task.digest})
        return workspace.store.build(spec, lambda folder: {task.name: record_scores(task, seeds, folder)})

    return output


def every_place(results, capsys):
    summary.print_rows(summary.score_rows({"tasks": results.tasks, "baselines": results.baselines}))
    return [
        capsys.readouterr().out,
        html_report(results, {}, "model"),
        model_card(results, resolve_settings("demo")),
        report.evaluate(results.tasks, results.baselines),
    ]


@pytest.mark.parametrize(
    ("theirs", "verdict", "words"),
    [(130, "better", "better than"), (157, "unclear", "not clearly different from"), (190, "worse", "worse than")],
)
def test_the_gains_stand_in_every_place(results, evaluated, capsys, theirs, verdict, words):
    own, baseline = evaluated(right_on(159), right_on(161)), evaluated(right_on(theirs), right_on(theirs))
    results.tasks, results.baselines = own.counters, {"start": baseline_scores(own, baseline)}
    gain, over_floor = results.baselines["start"]["toy"]["gain"], results.tasks["toy"]["gain_over_floor"]
    assert gain == {"difference": pytest.approx(0.8 - theirs / 200), "interval": gain["interval"], "verdict": verdict}
    assert (over_floor["difference"], over_floor["verdict"]) == (pytest.approx(0.3), "better")
    assert results.verdict == (
        f"On the task toy, accuracy is 0.800: better than the majority floor ({gain_in_a_line(over_floor)}) and "
        f"{words} the model it started from ({gain_in_a_line(gain)}); the held-out loss fell from 9.00 to 4.00."
    )
    for text in every_place(results, capsys):
        assert gain_in_a_line(gain) in text
        assert gain_in_a_line(over_floor) in text


def test_a_model_with_one_answer_has_not_learned(results, evaluated):
    results.tasks = evaluated(np.ones_like(LABELS)).counters
    assert results.verdict == (
        "On the task toy, accuracy is 0.500: the model gives one answer to every row, so it has not learned the task; "
        "the held-out loss fell from 9.00 to 4.00."
    )
    results.tasks = evaluated(np.ones_like(LABELS), right_on(180)).counters
    assert "is 0.700, with one answer to every row from 1 of 2 seeds: not clearly different" in results.verdict


def test_what_bears_on_a_score_stands_beside_it(results, evaluated, capsys):
    task = TASK.model_copy(update={"train": TASK.dev[:3], "dropped_rows": 43})
    results.tasks = evaluated(right_on(160), task=task).counters
    results.tasks["toy"] |= {"length": 512, "cut_rows": {"train": 7, "dev": 2}}
    for text in every_place(results, capsys):
        assert "7 training and 2 dev rows were cut at 512 tokens." in text
        assert "3 of the 200 dev rows are training rows too" in text
        assert "43 training rows were left out" in text
        assert "One seed cannot show" in text


@pytest.mark.parametrize(("step", "which"), [(0, "the starting model"), (40, "the checkpoint of step 40")])
def test_an_earlier_model_is_named_beside_its_scores(results, step, which):
    results.train |= {"steps": 90, "exported_step": step, "last_heldout_loss": 5}
    pages = html_report(results, {}, "model"), model_card(results, resolve_settings("demo"))
    for text in (*pages, report.train(results.train, "model")):
        assert f"scored model is {which}, not that of the last step, 90, whose held-out loss is 5.000." in text


def test_the_report_says_which_path_training_and_fine_tuning_took(results, evaluated):
    results.train |= {"precision": "bf16", "matrix_library": "oneDNN", "attention": "bucketed", "compiled": True}
    results.tasks = evaluated(right_on(160), right_on(161)).counters
    for seed in results.tasks["toy"]["seeds"]:
        seed |= {"precision": "fp32", "matrix_library": "MKL", "attention": "per-length", "compiled": False}
    for text in (
        html_report(results, {}, "model"),
        report.train(results.train, "") + report.evaluate(results.tasks, {}),
    ):
        assert "× cpu in bf16 on oneDNN, bucketed attention, compiled" in text
        assert "Fine-tuning ran in fp32 on MKL, per-length attention, not compiled." in text


def test_the_evaluation_stage_counts_its_baselines_work():
    stages = {"train": StageResult(True), "evaluate": StageResult(True, 0.5, "own")}
    stages |= {"model-untrained": StageResult(False, 2, "new"), "evaluate-baseline-1": StageResult(False, 60, "other")}
    count_baselines_work(stages)
    assert stages == {"train": StageResult(True), "evaluate": StageResult(False, 62.5, "own")}


def test_scores_without_answers_are_shown_with_no_verdict(results, capsys):
    results.baselines = {"start": results.tasks}
    (scores,) = results.tasks.values()
    for text in [results.verdict, *every_place(results, capsys)]:
        assert f"{scores['accuracy']:.3f}" in text
        assert not any(word in text for word in ("better", "worse", "unclear", "interval"))


def test_entities_and_scores_are_compared_too(evaluated):
    tags = np.array([[0, 1, 2, 0]] * 40)
    dev = [Example(["word"] * 4, None, each) for each in tags.tolist()]
    task = Task(name="tags", train=[], dev=dev, labels=("B-X", "I-X", "O"), metrics=ENTITY_F1)
    cut_short = np.where(np.arange(40)[:, None] < 20, [0, 2, 2, 0], tags)
    gain = compare_outputs(*(evaluated(each.ravel(), task=task) for each in (cut_short, tags)), "tags")
    assert (gain["difference"], gain["verdict"]) == (pytest.approx(-0.25), "worse")

    prices, noise = np.random.default_rng(0).normal(size=(2, 80))
    dev = [Example("text", None, price) for price in prices.tolist()]
    task = Task(name="prices", train=[], dev=dev, labels=(), metrics=CORRELATIONS)
    good, useless = (evaluated(each, task=task) for each in (prices + noise / 2, noise))
    assert compare_outputs(good, useless, "prices")["verdict"] == "better"
    assert [each.counters["prices"]["gain_over_floor"]["verdict"] for each in (good, useless)] == ["better", "unclear"]


def test_answers_hold_no_text_and_pair_only_on_the_same_rows(evaluated):
    other = TASK.model_copy(update={"dev": [example._replace(first="other") for example in TASK.dev]})
    own = evaluated(right_on(160))
    assert compare_outputs(own, evaluated(right_on(120), task=other), "toy") is None
    assert "secret" not in own.read_file("answers/toy.json").read_text()
    assert "answers" not in own.counters["toy"]["seeds"][0]


def test_two_runs_compare_by_their_answers(workspace, released, evaluated, capsys):
    def compared(*runs):
        compare_runs(*runs, as_json=True)
        return json.loads(capsys.readouterr().out)

    outputs = {"old": evaluated(right_on(130)), "new": evaluated(right_on(160))}
    for name, output in outputs.items():
        keys = released.outputs | {"evaluate": output.manifest.key}
        released.model_copy(update={"name": name, "outputs": keys}).write(workspace.runs / name)
    result = compared("old", "new")
    assert (result["gains"]["toy"]["difference"], result["gains"]["toy"]["verdict"]) == (pytest.approx(0.15), "better")
    assert result["notes"][0].startswith("On toy, by accuracy, new is better than old (+0.150, 95% interval")

    assert list(compared(released.name, released.name)["gains"].values()) == [None]
    results = Results.of(RunRecord.read(workspace.runs / "old"), workspace.store)
    (workspace.runs / "old/results.json").write_text(results.model_dump_json())
    shutil.rmtree(outputs["old"].folder)
    result = compared("old", "new")
    assert (result["gains"], result["scores"]["toy accuracy"]) == ({"toy": None}, ["0.650", "0.800"])


def test_comparing_imports_no_torch():
    code = "import sys, bert_cli.commands.runs.compare, training.evaluation.scores; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
