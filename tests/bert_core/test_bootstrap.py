"""Seeded simulations of the verdicts, with models whose true scores are known."""

import numpy as np
import pytest

from bert_core.results.scores import RANKING_METRICS
from bert_core.scores.bootstrap import Side, compare, compare_ratios
from bert_core.scores.metrics import METRICS, accuracy, measure, ratio

SEEDS_CORRELATION = 0.7
"""The errors of one model's seeds are correlated by this much."""


def mixed(random, shared, correlation):
    """Returns uniform draws. Two calls with the same `shared` have the given correlation."""
    return np.where(random.random(len(shared)) < correlation**0.5, shared, random.random(len(shared)))


def verdicts(trials, rows, seeds, correlation, seed_noise, gain=0.0):
    """Compares a model that is right on 80% of all rows, plus `gain`, with one that is right on 80%.

    `correlation` is that of the two models' errors. `seed_noise` is the standard deviation of a seed's true accuracy.
    """
    random = np.random.default_rng(0)

    def model(difficulty, skill):
        own = mixed(random, difficulty, correlation / SEEDS_CORRELATION)
        right = [mixed(random, own, SEEDS_CORRELATION) < random.normal(skill, seed_noise) for _ in range(seeds)]
        return Side(np.array(right, int))

    return [
        compare(accuracy, model(difficulty, 0.8 + gain), model(difficulty, 0.8), np.ones(rows, int)).verdict
        for difficulty in (random.random(rows) for _ in range(trials))
    ]


@pytest.mark.parametrize("rows", [50, 400, pytest.param(5000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("seeds", "correlation", "seed_noise"), [(1, 0, 0), (1, 0.5, 0.004), (3, 0, 0), (3, 0.5, 0.02)]
)
def test_equal_models_are_rarely_told_apart(rows, seeds, correlation, seed_noise):
    assert verdicts(200, rows, seeds, correlation, seed_noise).count("unclear") >= 0.93 * 200


@pytest.mark.parametrize(("seeds", "correlation", "seed_noise"), [(1, 0, 0), (1, 0.5, 0), (3, 0, 0), (3, 0.5, 0.005)])
def test_a_gain_of_three_points_is_found_in_5000_rows(seeds, correlation, seed_noise):
    trials = 300 // seeds
    assert verdicts(trials, 5000, seeds, correlation, seed_noise, gain=0.03).count("better") >= 0.9 * trials


@pytest.mark.parametrize("seeds", [1, 3])
def test_a_coin_rarely_beats_the_floor(seeds):
    random, labels = np.random.default_rng(0), np.arange(100) % 2
    floor = Side(np.ones((1, 100), int), is_fixed=True)
    gains = [compare(accuracy, Side(random.integers(0, 2, (seeds, 100))), floor, labels) for _ in range(200)]
    assert sum(gain.verdict == "better" for gain in gains) <= 0.05 * 200


@pytest.mark.parametrize("more", [1, 5])
def test_a_lead_of_a_few_rows_is_unclear(more):
    ours, theirs = (Side((np.arange(50) < right).astype(int)[None]) for right in (40 + more, 40))
    gain = compare(accuracy, ours, theirs, np.ones(50, int))
    assert (gain.difference, gain.verdict) == (pytest.approx(more / 50), "unclear")
    assert gain.interval[0] <= 0 < gain.difference < gain.interval[1]


def rows_for(name, random, noise, rows=300):
    """Returns two seeds' answers, of which the share `noise` is drawn at random, and the labels."""
    classes = {"macro_f1": 5, "pearson": 20, "spearman": 20}.get(name, 2)
    labels = np.arange(rows) % classes
    answers = np.where(random.random((2, rows)) < noise, random.integers(0, classes, (2, rows)), labels)
    if name in RANKING_METRICS:
        return np.stack([1.0 * (answers == labels)] * len(RANKING_METRICS), -1), labels
    return np.stack([answers & labels, answers], -1) if name == "entity_f1" else answers, labels


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_gets_a_verdict_and_always_the_same(name):
    random, metric = np.random.default_rng(0), METRICS[name]
    (good, labels), (equal, _), (bad, _) = (rows_for(name, random, noise) for noise in (0.2, 0.2, 0.7))
    gain = compare(metric, Side(good), Side(bad), labels)
    means = [np.mean([measure(metric, seed, labels) for seed in answers]) for answers in (good, bad)]
    assert 0 < gain.interval[0] < gain.difference == pytest.approx(means[0] - means[1])
    assert (gain.verdict, gain) == ("better", compare(metric, Side(good), Side(bad), labels))
    assert compare(metric, Side(bad), Side(good), labels).verdict == "worse"
    assert compare(metric, Side(good), Side(equal), labels).verdict == "unclear"


@pytest.mark.parametrize("name", [*METRICS, "ratio"])
def test_a_weight_counts_as_so_many_copies_of_its_row(name):
    random, metric = np.random.default_rng(0), METRICS.get(name, ratio)
    (answers, _), labels = rows_for(name, random, 0.5, rows=12)
    weights = np.vstack([random.multinomial(12, np.ones(12) / 12, 30), 12 * np.eye(12, dtype=int)])
    copied = [measure(metric, answers.repeat(each, 0), labels.repeat(each)) for each in weights]
    assert metric(answers, labels, weights.astype(float)) == pytest.approx(copied)


def test_losses_are_compared_on_the_same_documents():
    random = np.random.default_rng(0)
    targets = random.integers(5, 200, 60)
    theirs = targets * random.uniform(2, 8, 60)
    ours = theirs + targets * random.normal(-0.05, 0.05, 60)
    gain = compare_ratios(ours, theirs, targets, lower_is_better=True)
    assert (gain.verdict, gain.difference) == ("better", pytest.approx((ours - theirs).sum() / targets.sum()))
    assert compare_ratios(theirs, ours, targets, lower_is_better=True).verdict == "worse"
    assert compare_ratios(ours, ours, targets).verdict == "unclear"
    assert compare_ratios(ours[:1], theirs[:1], targets[:1]).verdict == "unclear"
