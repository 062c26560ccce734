"""Whether a candidate is worse than the promoted model, by more than chance."""

import math
from statistics import fmean
from typing import NamedTuple

from bert_core.manifest import Counters
from bert_core.scores import LONE_SEEDS_SPREAD, seeds_scores, variance_of
from bert_core.settings import PromotionSettings


class Comparison(NamedTuple):
    what: str
    candidate: float
    other: float
    limit: float
    """The worst that the candidate may be."""
    passes: bool

    def __str__(self) -> str:
        return f"{self.what} is {self.candidate:.3f} against {self.other:.3f}, and the limit is {self.limit:.3f}"


def compare_losses(what: str, candidate: float, other: float, settings: PromotionSettings) -> Comparison:
    limit = other * (1 + settings.loss_tolerance)
    return Comparison(what, candidate, other, limit, candidate <= limit)


def compare_scores(task: str, candidate: Counters, promoted: Counters, settings: PromotionSettings) -> Comparison:
    """The margin is two standard errors of the difference between the seeds' means, or else the tolerance."""
    ours, theirs = seeds_scores(candidate), seeds_scores(promoted)
    own, usual = variance_of(ours), variance_of(theirs)
    # A candidate that collapses on some seeds must not widen its own margin.
    noise = min(own, max(usual, LONE_SEEDS_SPREAD**2)) / len(ours) + usual / len(theirs)
    limit = fmean(theirs) - max(2 * math.sqrt(noise), settings.score_tolerance)
    return Comparison(f"the {task} score", fmean(ours), fmean(theirs), limit, fmean(ours) >= limit)
