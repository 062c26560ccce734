"""The gate's decision, on simulated models whose answers are scored, stored and compared as real ones are."""

import numpy as np
import pytest

from bert_core.results.training import BlockLosses
from bert_core.settings import PromotionSettings
from bert_core.storage.store import Spec
from bert_pipeline.nightly.gate import Measured, decide
from bert_pipeline.nightly.gate_report import gate_report
from bert_pipeline.nightly.model_line import LOSS, Attempt, History
from corpus.labelled.task import Example, Task
from tests.support.results import curve, evaluation_output, pretraining

BLOCKS, TARGETS = 200, 40


class Line:
    """Nights on one task. A row has a difficulty that all models share, and each seed has its own luck with it."""

    def __init__(self, store, rows=400, seed=0, seeds=3, **settings):
        self.settings = PromotionSettings(**settings)
        self.store, self.seed, self.seeds, self.random = store, seed, seeds, np.random.default_rng(seed)
        self.labels = (np.arange(rows) % 5 < 3).astype(int)
        dev = [Example(f"row {row}", None, int(label)) for row, label in enumerate(self.labels)]
        self.task = Task(name="topics", train=dev[:1], dev=dev)
        self.difficulty = self.random.permutation(rows) / rows
        self.history, self.models = History(), {}

    def answers(self, accuracy):
        """Two seeds of one model disagree on about a tenth of the rows."""
        is_right = self.difficulty + self.random.logistic(0, 0.05, len(self.labels)) < accuracy
        return np.where(is_right, self.labels, 1 - self.labels)

    def night(self, accuracy=None, loss=2.0, *, answers=None, can_read=True, **counters):
        run = f"night-{len(self.history.attempts)}"
        answers = answers or ([self.answers(accuracy) for _ in range(self.seeds)] if accuracy else [])
        name = f"{run} of {len(self.labels)} rows, seed {self.seed}"
        scores = answers and evaluation_output(self.store, self.task, answers, name)
        metrics = pretraining(loss, start=6.1, **counters)
        trained = self.store.build(Spec("train", 1, {"name": name}), lambda folder: metrics.model_dump())
        sums = TARGETS * (loss + self.random.normal(0, 0.02, BLOCKS))
        losses = BlockLosses(sums=sums.tolist(), targets=[TARGETS] * BLOCKS) if can_read else None
        key, measured = trained.manifest.key, Measured(losses, scores or None)
        decision = decide(self.history, trained, measured, self.models, self.settings)
        self.models[key] = measured
        attempt = Attempt(
            outcome="rejected" if decision.reasons else "promoted",
            run=run,
            fingerprint=run,
            reasons=decision.reasons,
            notes=decision.notes,
            scores={"topics": scores.counters["topics"]["accuracy"]} if scores else {},
            best={} if decision.reasons else decision.best,
            train=key,
        )
        self.history.attempts.append(attempt)
        self.report = gate_report(attempt, decision.comparisons, None)
        return attempt

    def one_answer(self):
        return [np.ones_like(self.labels)] * self.seeds

    @property
    def promoted(self):
        return [each.scores["topics"] for each in self.history.attempts if each.outcome == "promoted"]


@pytest.mark.parametrize("rows", [50, 400, pytest.param(5000, marks=pytest.mark.slow)])
def test_thirty_nights_that_each_lose_a_point_stop_within_the_tolerance_of_the_best(store, rows):
    line = Line(store, rows)
    nights = [line.night(0.85 - lost / 100) for lost in range(31)]
    assert min(line.promoted) >= max(line.promoted) - 0.02 - 1e-9
    assert {each.outcome for each in nights[10:]} == {"rejected"}
    assert "the topics accuracy is" in nights[-1].reasons[0]


def test_a_line_that_improved_is_held_to_its_peak(store):
    line = Line(store, rows=2000)
    for accuracy in [*np.arange(0.75, 0.855, 0.01), *np.arange(0.84, 0.75, -0.01)]:
        line.night(accuracy)
    assert line.promoted[-1] >= max(line.promoted) - 0.02 - 1e-9 > 0.81


@pytest.mark.parametrize(("rows", "least"), [(50, 0.6), (400, 0.9)])
def test_equal_models_are_promoted_on_most_nights(store, rows, least):
    lines = [Line(store, rows, seed) for seed in range(5)]
    assert np.mean([[line.night(0.85).outcome == "promoted" for _ in range(9)][1:] for line in lines]) >= least


def test_small_rises_of_the_loss_do_not_add_up(store):
    line = Line(store)
    nights = [line.night(loss=2.0 * 1.004**night) for night in range(30)]
    assert [each.outcome for each in nights] == ["promoted"] * 3 + ["rejected"] * 27
    assert "for the best model, night-0 (+0.0" in nights[3].reasons[0]


@pytest.mark.parametrize(("loss_tolerance", "outcome"), [(0.04, "rejected"), (0.06, "promoted")])
def test_the_loss_may_rise_by_the_share_that_loss_tolerance_gives(store, loss_tolerance, outcome):
    line = Line(store, loss_tolerance=loss_tolerance)
    line.night(loss=2.0)
    assert line.night(loss=2.1).outcome == outcome
    assert Line(store, seed=1, loss_tolerance=loss_tolerance).night(loss=2.1, curve=curve({0: 2.0})).outcome == outcome


@pytest.mark.parametrize(("score_tolerance", "outcome"), [(0.049, "rejected"), (0.05, "promoted")])
def test_a_score_may_fall_by_exactly_score_tolerance(store, score_tolerance, outcome):
    line = Line(store, score_tolerance=score_tolerance)
    first, second = (np.where(np.arange(400) < right, line.labels, 1 - line.labels) for right in (360, 340))
    line.night(answers=[first])
    assert line.night(answers=[second]).outcome == outcome


def test_a_gain_at_one_measure_does_not_lower_the_bar_at_another(store):
    line = Line(store, rows=5000)
    nights = [line.night(0.85 - 0.015 * night, loss=2.0 - 0.2 * night) for night in range(3)]
    assert [each.outcome for each in nights] == ["promoted", "promoted", "rejected"]
    assert {measure: each.run for measure, each in line.history.best.items()} == {LOSS: "night-1", "topics": "night-0"}


def test_a_clear_loss_against_the_latest_fails_though_the_best_is_no_better(store):
    line = Line(store, rows=5000)
    first, _ = line.night(0.8), line.night(0.85)
    line.history.latest.best["topics"] = first.train
    (reason,) = line.night(0.8).reasons
    assert "for the latest model, night-1" in reason


def test_a_history_with_no_best_model_starts_from_its_latest(store):
    line = Line(store, rows=5000)
    line.night(0.9), line.night(0.8)
    for attempt in line.history.attempts:
        attempt.outcome, attempt.best = "promoted", {}
    assert [line.night(accuracy).outcome for accuracy in (0.79, 0.77)] == ["promoted", "rejected"]


def test_a_lost_best_model_gives_way_to_the_latest(store):
    line = Line(store)
    first, second = line.night(loss=2.0), line.night(loss=2.015)
    del line.models[first.train]
    assert (line.night(loss=2.03).outcome, line.history.best[LOSS]) == ("promoted", second)


@pytest.mark.parametrize("loss", [6.0, 6.05])
def test_a_first_model_must_beat_guessing_by_word_frequency(store, loss):
    assert "for guessing by word frequency" in Line(store).night(loss=loss).reasons[0]


def test_a_night_that_kept_its_start_is_rejected(store):
    line = Line(store)
    line.night()
    assert line.night(exported="start").reasons == ["training made the model no better than it was at its start"]


@pytest.mark.parametrize(("after_first", "last", "outcome"), [(1.9, 2.5, "promoted"), (2.5, 1.9, "rejected")])
def test_the_start_is_compared_only_within_the_first_phase(store, after_first, last, outcome):
    phases = [{"steps": steps, "epochs": 1} for steps in (10, 5)]
    assert (
        Line(store).night(loss=last, curve=curve({0: 2.0, 10: after_first, 15: last}), phases=phases).outcome == outcome
    )


def test_one_answer_for_every_row_is_not_taken_for_learning(store):
    line = Line(store)
    first = line.night(answers=line.one_answer())
    assert first.summary == (
        "promoted: topics is not shown to be learned, since the classifier gives one answer to every row of topics"
    )
    assert "| the topics accuracy | 0.600 | the commonest answer | 0.600 |" in line.report
    assert "| not learned |" in line.report
    (reason,) = line.night(answers=line.one_answer(), can_read=False).reasons
    assert "has learned no task" in reason
    assert line.night(0.85, can_read=False).summary == "promoted"


def test_one_answer_does_not_replace_a_model_that_was_above_the_floor(store):
    """On so few rows neither the gain over the floor nor its loss is clear."""
    line = Line(store, rows=30)
    line.night(answers=line.one_answer())
    some_right = np.where(np.arange(30) < 10, line.labels, 1)
    assert line.night(answers=[some_right] * 3).outcome == "promoted"
    line.history.latest.best["topics"] = line.history.attempts[0].train
    assert line.night(answers=line.one_answer()).reasons == [
        "the classifier gives one answer to every row of topics, though an earlier model was above that floor"
    ]
