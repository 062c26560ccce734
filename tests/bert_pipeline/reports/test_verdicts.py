"""Follows a verdict from the stored answers to each place that shows it."""

import json
import shutil
import subprocess
import sys
from uuid import uuid4

import numpy as np
import pytest

from bert_cli.commands.runs.compare import compare_runs
from bert_cli.display import summary
from bert_core.results.scores import parse_scores
from bert_core.scores.answers import baseline_scores, compare_outputs
from bert_core.settings.options import resolve_settings
from bert_core.storage.record import RunRecord
from bert_pipeline.reports import stage_reports
from bert_pipeline.reports.html_report import html_report
from bert_pipeline.reports.model_card import model_card
from bert_pipeline.reports.saved_results import SavedResults
from bert_pipeline.reports.verdict import verdict_on
from bert_pipeline.results import EvaluationResult
from corpus.labelled.task import CORRELATIONS, ENTITY_F1, Example, Task
from tests.support.results import evaluation_output, pretraining

LABELS = np.arange(200) % 2
TASK = Task(name="toy", train=[], dev=[Example(f"secret {row}", None, int(label)) for row, label in enumerate(LABELS)])
ADVICE = {
    "better": "",
    "unclear": " Next, train on more text like the task's, or add dev rows and seeds, so that a small gain can show.",
    "worse": " Next, lower train.learning_rate, or choose text that is closer to the task's.",
}


def right_on(rows):
    return np.where(np.arange(len(LABELS)) < rows, LABELS, 1 - LABELS)


@pytest.fixture
def results(results):
    results.train = pretraining()
    return results


@pytest.fixture
def evaluated(workspace):
    return lambda *answers, task=TASK, **more: evaluation_output(workspace.store, task, answers, uuid4().hex, **more)


def every_place(results, capsys):
    evaluation = EvaluationResult(tasks=results.tasks, baselines=results.baselines)
    summary.print_result(evaluation, as_json=False)
    return [
        capsys.readouterr().out,
        html_report(results, {}, "model", {}),
        model_card(results, resolve_settings("demo")),
        stage_reports.evaluate(evaluation),
    ]


@pytest.mark.parametrize(
    ("start", "end", "verdict"),
    [
        (9, 4, "The model learned: its held-out loss fell from 9.00 to 4.00."),
        (4, 3.99, "Training changed little: the held-out loss stayed near 4.00."),
        (4, 4.1, "Training did not help: the held-out loss went from 4.00 to 4.10."),
        (9, 7, "The model has not learned: its held-out loss is 7.00, and word frequency's 6.00."),
    ],
)
def test_the_verdict_on_the_text(start, end, verdict):
    assert verdict_on(pretraining(end, start), {}, {}) == verdict


def test_the_start_of_a_first_phase_is_not_compared_with_the_end_of_a_later_one():
    phases = [{"steps": 1, "epochs": 1}] * 2
    assert verdict_on(pretraining(phases=phases), {}, {}).endswith("loss is 4.00, and word frequency's 6.00.")
    assert verdict_on(pretraining(phases=phases, start_heldout_loss=5), {}, {}).endswith("fell from 5.00 to 4.00.")


def test_a_run_whose_start_was_exported_has_not_learned():
    verdict = verdict_on(pretraining(exported="start", exported_step=0), {}, {})
    assert verdict.startswith("Training did not help, so the starting model was exported")


@pytest.mark.parametrize(
    ("theirs", "verdict", "words"),
    [(130, "better", "better than"), (157, "unclear", "not clearly different from"), (190, "worse", "worse than")],
)
def test_the_gains_stand_in_every_place(results, evaluated, capsys, theirs, verdict, words):
    own, baseline = evaluated(right_on(159), right_on(161)), evaluated(right_on(theirs), right_on(theirs))
    results.tasks, results.baselines = parse_scores(own.counters), {"start": baseline_scores(own, baseline)}
    gain, over_floor = results.baselines["start"]["toy"].gain, results.tasks["toy"].gain_over_floor
    assert (gain.difference, gain.verdict) == (pytest.approx(0.8 - theirs / 200), verdict)
    assert (over_floor.difference, over_floor.verdict) == (pytest.approx(0.3), "better")
    assert results.verdict == (
        f"On the task toy, accuracy is 0.800: better than the majority floor ({over_floor.figures}) and "
        f"{words} the model it started from ({gain.figures}); the held-out loss fell from 9.00 to 4.00."
        + ADVICE[verdict]
    )
    for text in every_place(results, capsys):
        assert gain.figures in text
        assert over_floor.figures in text


def test_a_model_with_one_answer_has_not_learned(results, evaluated):
    results.tasks = parse_scores(evaluated(np.ones_like(LABELS)).counters)
    assert results.verdict == (
        "On the task toy, accuracy is 0.500: the model gives one answer to every row, so it has not learned the task; "
        "the held-out loss fell from 9.00 to 4.00. Next, fine-tune for more epochs, label more rows, or start from a "
        "larger public model."
    )
    results.tasks = parse_scores(evaluated(np.ones_like(LABELS), right_on(180)).counters)
    assert "is 0.700, with one answer to every row from 1 of 2 seeds: not clearly different" in results.verdict


def test_the_test_set_and_the_bag_of_words_stand_in_every_place(results, evaluated, capsys):
    def rows(numbers):
        return [Example(f"{'good' if row % 2 else 'bad'} {row}", None, row % 2) for row in numbers]

    task = Task(name="toy", train=rows(range(400, 440)), dev=rows(range(200)), test=rows(range(200, 400)))
    own, theirs = (evaluated(right_on(n), right_on(n), task=task, on_test=right_on(n - 20)) for n in (160, 120))
    results.tasks, results.baselines = parse_scores(own.counters), {"start": baseline_scores(own, theirs)}
    dev, test = results.tasks["toy"].splits.values()
    assert (dev.main_score, test.main_score, test.floor["accuracy"]) == (0.8, 0.7, 0.5)
    assert (test.bag_of_words["accuracy"], test.gain_over_bag_of_words.verdict) == (1, "worse")
    gain_on_test = results.baselines["start"]["toy"].test.gain
    assert (gain_on_test.difference, gain_on_test.verdict) == (pytest.approx(0.2), "better")
    assert "is 0.800 on the dev set: better than the majority floor" in results.verdict
    assert "; on the test set it is 0.700, with the same verdicts; " in results.verdict
    assert results.verdict.endswith("A bag of words may be enough.")
    for text in every_place(results, capsys):
        assert all(gain.figures in text for gain in (dev.gain_over_bag_of_words, test.gain_over_floor, gain_on_test))


def test_the_verdict_names_a_comparison_that_ends_differently_on_the_test_set(evaluated):
    task = TASK.model_copy(update={"test": [row._replace(first=f"other {row.first}") for row in TASK.dev]})
    tasks = parse_scores(evaluated(right_on(160), task=task, on_test=right_on(60)).counters)
    lost = tasks["toy"].test.gain_over_floor.figures
    assert verdict_on(None, tasks, {}).endswith(f"it is 0.300, and there it is worse than the majority floor ({lost}).")


def test_the_verdict_names_a_baseline_that_learned_nothing(evaluated):
    own, theirs = evaluated(*[right_on(180)] * 3), evaluated(np.ones_like(LABELS), right_on(95), right_on(150))
    verdict = verdict_on(None, parse_scores(own.counters), {"start": baseline_scores(own, theirs)})
    assert "; the model it started from did not learn the task with 2 of 3 seeds." in verdict


def test_a_seed_far_behind_the_others_is_named(evaluated):
    def caveats(*right):
        return parse_scores(evaluated(*map(right_on, right)).counters)["toy"].caveats("toy")

    assert caveats(180, 110, 184) == ["Seed 1 reached only 0.550, where 0.900 is usual. It may have diverged."]
    assert caveats(180, 165, 184) == []


def test_what_bears_on_a_score_stands_beside_it(results, evaluated, capsys):
    task = TASK.model_copy(update={"train": TASK.dev[:3], "dropped_rows": 43})
    results.tasks = parse_scores(evaluated(right_on(160), task=task, cut_rows=(7, 2)).counters)
    for text in every_place(results, capsys):
        assert "7 training and 2 dev rows were cut at 512 tokens." in text
        assert "3 of the 200 dev rows are training rows too" in text
        assert "43 training rows were left out" in text
        assert "One seed cannot show" in text


@pytest.mark.parametrize(("step", "which"), [(0, "the starting model"), (40, "the checkpoint of step 40")])
def test_an_earlier_model_is_named_beside_its_scores(results, step, which):
    results.train = pretraining(steps=90, exported_step=step, last_heldout_loss=5)
    pages = html_report(results, {}, "model", {}), model_card(results, resolve_settings("demo"))
    for text in (*pages, stage_reports.train(results.train, "model")):
        assert f"scored model is {which}. Training ended at step 90, with a held-out loss of 5.000." in text


def test_the_report_says_which_path_training_and_fine_tuning_took(results, evaluated):
    results.train = pretraining(precision="bf16", matrix_library="oneDNN", attention="bucketed", compiled=True)
    path = {"precision": "fp32", "matrix_library": "MKL", "attention": "per-length", "compiled": False}
    results.tasks = parse_scores(evaluated(right_on(160), right_on(161), **path).counters)
    for text in (
        html_report(results, {}, "model", {}),
        stage_reports.train(results.train, "") + stage_reports.evaluate(EvaluationResult(tasks=results.tasks)),
    ):
        assert "× cpu in bf16 on oneDNN, bucketed attention, compiled" in text
        assert "Fine-tuning ran in fp32 on MKL, per-length attention, not compiled." in text


def test_scores_without_answers_are_shown_with_no_verdict(results, capsys):
    results.baselines = {"start": results.tasks}
    (scores,) = results.tasks.values()
    for text in [results.verdict, *every_place(results, capsys)]:
        assert f"{scores.metrics['accuracy']:.3f}" in text
        assert not any(word in text for word in ("better", "worse", "unclear", "interval"))


def test_entities_and_scores_are_compared_too(evaluated):
    tags = np.array([[0, 1, 2, 0]] * 40)
    dev = [Example(["word"] * 4, None, each) for each in tags.tolist()]
    task = Task(name="tags", train=[], dev=dev, labels=("B-X", "I-X", "O"), metrics=ENTITY_F1)
    cut_short = np.where(np.arange(40)[:, None] < 20, [0, 2, 2, 0], tags)
    gain = compare_outputs(*(evaluated(each.ravel(), task=task) for each in (cut_short, tags)), "tags")
    assert (gain.difference, gain.verdict) == (pytest.approx(-0.25), "worse")

    prices, noise = np.random.default_rng(0).normal(size=(2, 80))
    dev = [Example("text", None, price) for price in prices.tolist()]
    task = Task(name="prices", train=[], dev=dev, labels=(), metrics=CORRELATIONS)
    good, useless = (evaluated(each, task=task) for each in (prices + noise / 2, noise))
    assert compare_outputs(good, useless, "prices").verdict == "better"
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
        released.model_copy(update={"name": name, "alias": f"my-{name}", "outputs": keys}).write(workspace.runs / name)
    result = compared("old", "new")
    assert (result["gains"]["toy"]["difference"], result["gains"]["toy"]["verdict"]) == (pytest.approx(0.15), "better")
    assert result["notes"][0].startswith("On toy, by accuracy, new is better than old (+0.150, 95% interval")
    assert compared("my-old", str(workspace.runs / "new")) == result

    assert list(compared(released.name, released.name)["gains"].values()) == [None]
    results = SavedResults.of(RunRecord.read(workspace.runs / "old"), workspace.store)
    (workspace.runs / "old/results.json").write_text(results.model_dump_json())
    shutil.rmtree(outputs["old"].folder)
    result = compared("old", "new")
    assert (result["gains"], result["scores"]["toy accuracy"]) == ({"toy": None}, ["0.650", "0.800"])


def test_comparing_imports_no_torch():
    code = "import sys, bert_cli.commands.runs.compare, training.evaluation.scores; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("passages", "finding"), [(4, "Too few passages are held out"), (40, "has not learned")])
def test_an_embedder_is_judged_by_its_loss_only_on_enough_passages(passages, finding):
    assert finding in verdict_on(pretraining(unigram_loss=None, chance_loss=np.log(passages)), {}, {})
