"""Decides whether a candidate is promoted, from what was measured of it and of the line's models."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from bert_core.scores.answers import compare_outputs
from bert_core.scores.bootstrap import compare_ratios
from bert_core.scores.wording import Gain, gain_in_a_line, main_metric, main_metric_name, seeds_with_one_answer
from bert_core.settings import PromotionSettings
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output
from bert_pipeline.nightly.model_line import LOSS, Attempt, History

ROUNDING = 1e-9
"""A score that lies exactly at its limit passes, however the floats round."""


@dataclass(frozen=True)
class Measured:
    """What tonight has measured of one model."""

    losses: Counters | None = None
    """The `sums` and `targets` of each block of the gate's samples, if the model can read those."""
    scores: Output | None = None
    """Its evaluation on tonight's tasks."""


class Comparison(NamedTuple):
    what: str
    candidate: float
    against: str
    other: float
    limit: float | None
    """The worst that the candidate may be. There is none for a comparison that cannot fail."""
    gain: Gain | None
    result: Literal["passes", "fails", "not learned"]

    def __str__(self) -> str:
        gain = f" ({gain_in_a_line(self.gain)})" if self.gain else ""
        limit = "" if self.limit in (None, self.other) else f", and the limit is {self.limit:.3f}"
        return f"{self.what} is {self.candidate:.3f} against {self.other:.3f} for {self.against}{gain}{limit}"


@dataclass
class Decision:
    comparisons: list[Comparison] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    """The candidate is promoted if there are none."""
    notes: list[str] = field(default_factory=list)
    best: dict[str, str] = field(default_factory=dict)
    """By measure, the key of the model that is the line's best if the candidate is promoted."""

    def add(self, comparison: Comparison) -> None:
        self.comparisons.append(comparison)
        if comparison.result == "fails":
            self.reasons.append(str(comparison))


class _Match(NamedTuple):
    """The candidate's figure at one measure, beside that of an earlier model."""

    rival: Attempt
    ours: float
    theirs: float
    gain: Gain
    tolerance: float


def decide(
    history: History, trained: Output, candidate: Measured, rivals: dict[str, Measured], settings: PromotionSettings
) -> Decision:
    """`rivals` has the line's models by their `train` keys. A best model that it lacks is passed over."""
    decision, key = Decision(), trained.manifest.key

    def measured(measure: str) -> list[tuple[Attempt, Measured]]:
        return [(each, rivals[each.train]) for each in history.rivals(measure) if each.train in rivals]

    losses = [
        _match_losses(rival, candidate.losses, theirs.losses, settings)
        for rival, theirs in measured(LOSS)
        if candidate.losses and theirs.losses
    ]
    decision.best[LOSS] = _hold_against(losses, "the held-out loss", history, decision, sign=-1) or key
    _hold_against_floor(trained.counters, decision)
    if trained.counters.get("exported") == "start":
        decision.reasons.append("training made the model no better than it was at its start")
    elif not losses:
        _hold_against_start(trained.counters, settings, decision)

    has_learned = []
    if ours := candidate.scores:
        for task, scores in ours.counters.items():
            others = [(rival, theirs.scores) for rival, theirs in measured(task) if theirs.scores]
            matches = [_match_scores(rival, ours, theirs, task, settings) for rival, theirs in others]
            what = f"the {task} {main_metric_name(scores)}"
            decision.best[task] = _hold_against(matches, what, history, decision, sign=1) or key
            earlier = [theirs.counters[task] for _, theirs in others]
            has_learned.append(_hold_task_against_floor(task, what, scores, earlier, settings, decision))
    if history.latest and not losses and not any(has_learned):
        decision.reasons.append(
            "the latest model cannot read tonight's samples, as with another tokenizer, "
            "and the candidate has learned no task by which to compare them"
        )
    return decision


def _match_losses(rival: Attempt, ours: Counters, theirs: Counters, settings: PromotionSettings) -> _Match:
    our_sums, their_sums, targets = map(np.array, (ours["sums"], theirs["sums"], ours["targets"]))
    our_loss, their_loss = (float(sums.sum() / targets.sum()) for sums in (our_sums, their_sums))
    gain = compare_ratios(our_sums, their_sums, targets, lower_is_better=True)
    return _Match(rival, our_loss, their_loss, gain, settings.loss_tolerance * their_loss)


def _match_scores(rival: Attempt, ours: Output, theirs: Output, task: str, settings: PromotionSettings) -> _Match:
    gain, metric = compare_outputs(ours, theirs, task), main_metric(ours.counters[task])
    assert gain, "both models were evaluated under tonight's key"
    return _Match(rival, ours.counters[task][metric], theirs.counters[task][metric], gain, settings.score_tolerance)


def _hold_against(matches: list[_Match], what: str, history: History, decision: Decision, *, sign: int) -> str | None:
    """Returns the key of the best model, unless the candidate takes its place. `sign` is -1 if lower is better.

    The last match is with the best model. Against that one a loss beyond the tolerance fails even if it is unclear,
    since unclear losses add up. Against a latest model that is not the best, the loss must also be clear.
    """
    if not matches:
        return None
    best = matches[-1]
    for match in matches:
        is_within = sign * match.gain["difference"] >= -match.tolerance - ROUNDING
        passes = is_within or (match is not best and match.gain["verdict"] != "worse")
        roles = ["latest"] * (match.rival is history.latest) + ["best"] * (match is best)
        against, limit = f"the {' and '.join(roles)} model, {match.rival.run}", match.theirs - sign * match.tolerance
        decision.add(Comparison(what, match.ours, against, match.theirs, limit, match.gain, _result(passes)))
    # If any lead made a new best, the luckiest night on a small dev set would shut out all equal models after it.
    # So a lead counts only if its interval rules out a loss beyond the tolerance.
    at_worst = min(sign * end for end in best.gain["interval"])
    return None if sign * best.gain["difference"] > 0 and at_worst > -best.tolerance else best.rival.train


def _hold_against_floor(trained: Counters, decision: Decision) -> None:
    loss, floor = trained["heldout_loss"], trained["unigram_loss"]
    against = "guessing by word frequency"
    decision.add(Comparison("the held-out loss", loss, against, floor, floor, None, _result(loss < floor)))


def _hold_against_start(trained: Counters, settings: PromotionSettings, decision: Decision) -> None:
    """Each phase has held-out samples of its own, so the start is compared with the end of the first phase."""
    what, loss, start = "the held-out loss", trained["heldout_loss"], trained["curve"][0]["heldout_loss"]
    if len(trained["phases"]) > 1:
        what = "the held-out loss after phase 1"
        loss = next(row["heldout_loss"] for row in trained["curve"] if row["step"] == trained["phases"][0]["steps"])
    limit = start * (1 + settings.loss_tolerance)
    decision.add(Comparison(what, loss, "the model at its start", start, limit, None, _result(loss <= limit)))


def _hold_task_against_floor(
    task: str, what: str, scores: Counters, earlier: list[Counters], settings: PromotionSettings, decision: Decision
) -> bool:
    """Returns whether the candidate has learned the task. If not, the task gives no ground to promote it.

    Not having learned it is a ground to reject it only if an earlier model did better. Otherwise a line that starts
    small could never get its first model.
    """
    metric, gain = main_metric(scores), scores["gain_over_floor"]
    has_learned = _has_learned(scores)
    has_one_answer = seeds_with_one_answer(scores) == len(scores["seeds"])
    is_at_floor = has_one_answer or gain["difference"] <= 0
    has_lost_it = (is_at_floor and any(map(_has_learned, earlier))) or (
        has_one_answer and any(each["gain_over_floor"]["difference"] > settings.score_tolerance for each in earlier)
    )
    row = Comparison(what, scores[metric], "the commonest answer", scores["floor"][metric], None, gain, "passes")
    if not has_learned:
        row = row._replace(result="fails" if has_lost_it else "not learned")
        finding = f"the classifier gives one answer to every row of {task}" if has_one_answer else str(row)
        if has_lost_it:
            decision.reasons.append(f"{finding}, though an earlier model was above that floor")
        else:
            decision.notes.append(f"{task} is not shown to be learned, since {finding}")
    decision.comparisons.append(row)
    return has_learned


def _has_learned(scores: Counters) -> bool:
    return bool(scores["gain_over_floor"]["verdict"] == "better")


def _result(passes: bool) -> Literal["passes", "fails"]:
    return "passes" if passes else "fails"
