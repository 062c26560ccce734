"""The paired bootstrap that says whether one model is better than another.

Both models are scored on the same resampled rows, and each model's seeds are resampled too. A few seeds understate
their own spread, so the interval is widened as in Welch's t-test. The same answers always give the same interval.
"""

import math
from typing import NamedTuple

import numpy as np

from bert_core.results.scores import Gain, Verdict
from bert_core.scores.metrics import Metric, measure, ratio

RESAMPLES = 2000
CELLS_AT_ONCE = 2_000_000
"""Rows are resampled in chunks of this many weights, which bounds the memory."""
LONE_SEED_SPREAD = 0.004
"""One seed cannot show how much seeds differ in skill, so this standard deviation is assumed.

A larger one would hide a gain of three points on 5,000 rows in more than a tenth of trials.
"""
FEWEST_DIFFERING_ROWS = 6
"""If equal models differ on five rows, one of them wins all five in 6% of trials. That is too often for a verdict."""


class Side(NamedTuple):
    """One of the two models in a comparison."""

    answers: np.ndarray
    """The first axis is the seeds, and the second is the rows."""
    is_fixed: bool = False
    """True if the answers depend on no seed, as the floor's do not."""


def compare(metric: Metric, ours: Side, theirs: Side, labels: np.ndarray, *, lower_is_better: bool = False) -> Gain:
    """Returns our mean score less theirs, with its 95% interval and the verdict."""
    random = np.random.default_rng(0)
    our_scores, their_scores = (
        np.array([measure(metric, seed, labels) for seed in side.answers]) for side in (ours, theirs)
    )
    difference = float(our_scores.mean() - their_scores.mean())

    by_rows = _resample_rows(metric, ours.answers, theirs.answers, labels, random) - difference
    sources: list[tuple[np.ndarray, float]] = [(by_rows, max(len(labels) - 1, 1))]
    if not ours.is_fixed:
        sources.append(_resample_seeds(our_scores, random))
    if not theirs.is_fixed:
        sources.append(_resample_seeds(-their_scores, random))
    deviations = sum(deviation for deviation, _ in sources) * _widening(sources, random)
    low, high = map(float, difference + np.quantile(deviations, [0.025, 0.975]))
    if _differing_rows(ours.answers, theirs.answers) < FEWEST_DIFFERING_ROWS:
        low, high = min(low, 0.0), max(high, 0.0)

    verdict: Verdict = "unclear"
    if low > 0 or high < 0:
        verdict = "better" if (high < 0) == lower_is_better else "worse"
    return Gain(difference=difference, interval=[low, high], verdict=verdict)


def compare_ratios(ours: np.ndarray, theirs: np.ndarray, counts: np.ndarray, *, lower_is_better: bool = False) -> Gain:
    """Compares `ours.sum() / counts.sum()` with the same of `theirs`, such as two models' held-out losses.

    Each array has one number for each unit that is resampled, such as a sample or a document.
    """
    first, second = (Side(sums[None], is_fixed=True) for sums in (ours, theirs))
    return compare(ratio, first, second, counts, lower_is_better=lower_is_better)


def _resample_rows(
    metric: Metric, ours: np.ndarray, theirs: np.ndarray, labels: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Returns the difference of the seeds' means on each resample.

    Rows with the same label and the same answers are drawn as one weighted row, so that a large dev set costs little.
    """
    distinct, counts = _distinct_rows(np.column_stack([labels, *ours, *theirs]))
    chunk, differences = max(CELLS_AT_ONCE // len(distinct), 1), []
    for done in range(0, RESAMPLES, chunk):
        weights = random.multinomial(len(labels), counts / len(labels), min(chunk, RESAMPLES - done)).astype(float)
        our_mean, their_mean = (
            np.mean([metric(seed[distinct], labels[distinct], weights) for seed in side], 0) for side in (ours, theirs)
        )
        differences.append(our_mean - their_mean)
    return np.concatenate(differences)


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the index of one of each set of equal rows, and the sets' sizes. It is much faster than `np.unique`."""
    order = np.lexsort(rows.T)
    starts = np.flatnonzero(np.append(True, np.diff(rows[order], axis=0).any(1)))
    return order[starts], np.diff(starts, append=len(rows))


def _resample_seeds(scores: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, float]:
    """Returns how far the seeds' mean moves in each resample, and the degrees of freedom of that spread."""
    count = len(scores)
    if count == 1:
        return random.normal(0, LONE_SEED_SPREAD, RESAMPLES), math.inf
    # Drawing one seed fewer than there are makes the variance unbiased.
    return random.choice(scores - scores.mean(), (RESAMPLES, count - 1)).mean(1), count - 1


def _widening(sources: list[tuple[np.ndarray, float]], random: np.random.Generator) -> np.ndarray:
    """Returns factors that turn normal deviations into Student's, with Satterthwaite's degrees of freedom."""
    uncertainty = sum(deviations.var() ** 2 / freedom for deviations, freedom in sources)
    if not uncertainty:
        return np.ones(RESAMPLES)
    freedom = sum(deviations.var() for deviations, _ in sources) ** 2 / uncertainty
    factors: np.ndarray = np.sqrt(freedom / random.chisquare(freedom, RESAMPLES))
    return factors


def _differing_rows(ours: np.ndarray, theirs: np.ndarray) -> int:
    answers = np.concatenate([ours, theirs]).reshape(len(ours) + len(theirs), ours.shape[1], -1)
    return int((answers != answers[0]).any(axis=(0, 2)).sum())
