"""The nightly gate, which decides whether tonight's model, the candidate, becomes the latest model of its line.

The candidate is compared on each measure, which is the held-out loss or a task's main metric. Its rivals are the line's
latest model and the line's best model at that measure. It is also compared with guessing, which sets the floor.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from bert_core.results.scores import Gain, TaskScores, parse_scores
from bert_core.results.training import BlockLosses, PretrainMetrics
from bert_core.scores.answers import compare_outputs
from bert_core.scores.bootstrap import compare_ratios
from bert_core.settings import PromotionSettings
from bert_core.storage.store import Output
from bert_pipeline.nightly.model_line import LOSS, Attempt, History

ROUNDING = 1e-9
"""A score that lies exactly at its limit passes, however the floats round."""


@dataclass(frozen=True)
class Measured:
    """What was measured of one model tonight."""

    losses: BlockLosses | None = None
    """The losses on the gate's samples. There are none if the model cannot read those samples."""
    scores: Output | None = None
    """The output of the model's evaluation on tonight's tasks."""


class Comparison(NamedTuple):
    """One row of the gate's report. `against` names the model or the floor whose figure is `reference`."""

    what: str
    candidate: float
    against: str
    reference: float
    limit: float | None
    """The worst that the candidate may be. There is none for a comparison that cannot fail."""
    gain: Gain | None
    result: Literal["passes", "fails", "not learned"]

    def __str__(self) -> str:
        gain = f" ({self.gain.figures})" if self.gain else ""
        limit = "" if self.limit in (None, self.reference) else f", and the limit is {self.limit:.3f}"
        return f"{self.what} is {self.candidate:.3f} against {self.reference:.3f} for {self.against}{gain}{limit}"


@dataclass
class Decision:
    comparisons: list[Comparison] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    """The reasons to reject the candidate. It is promoted if there are none."""
    notes: list[str] = field(default_factory=list)
    best: dict[str, str] = field(default_factory=dict)
    """By measure, the key of the model that is the line's best if the candidate is promoted."""

    def add(self, comparison: Comparison) -> None:
        self.comparisons.append(comparison)
        if comparison.result == "fails":
            self.reasons.append(str(comparison))


class _Pair(NamedTuple):
    """The candidate's figure at one measure, beside that of an earlier model."""

    rival: Attempt
    ours: float
    theirs: float
    gain: Gain
    tolerance: float


def decide(
    history: History, trained: Output, candidate: Measured, rivals: dict[str, Measured], settings: PromotionSettings
) -> Decision:
    """Judges the `trained` candidate. `rivals` has the line's models by their keys, and may lack a lost best one."""
    decision, key, metrics = Decision(), trained.manifest.key, PretrainMetrics.model_validate(trained.counters)

    def measured(measure: str) -> list[tuple[Attempt, Measured]]:
        return [(each, rivals[each.train]) for each in history.rivals(measure) if each.train in rivals]

    losses = [
        _pair_losses(rival, candidate.losses, theirs.losses, settings)
        for rival, theirs in measured(LOSS)
        if candidate.losses and theirs.losses
    ]
    decision.best[LOSS] = _judge_against_rivals(losses, "the held-out loss", history, decision, sign=-1) or key
    loss, floor, guessing = metrics.heldout_loss, metrics.guessing.loss, f"guessing by {metrics.guessing.name}"
    if metrics.is_loss_telling:
        decision.add(Comparison("the held-out loss", loss, guessing, floor, floor, None, _result(loss < floor)))
    if metrics.exported == "start":
        decision.reasons.append("training made the model no better than it was at its start")
    elif not losses:
        decision.add(_compare_with_start(metrics, settings))

    has_learned = []
    if ours := candidate.scores:
        for task, scores in parse_scores(ours.counters).items():
            others = [(rival, theirs.scores) for rival, theirs in measured(task) if theirs.scores]
            pairs = [_pair_scores(rival, ours, theirs, task, settings) for rival, theirs in others]
            what = f"the {task} {scores.main_metric_name}"
            decision.best[task] = _judge_against_rivals(pairs, what, history, decision, sign=1) or key
            earlier = [parse_scores(theirs.counters)[task] for _, theirs in others]
            has_learned.append(_judge_against_floor(task, what, scores, earlier, settings, decision))
    if history.latest and not losses and not any(has_learned):
        decision.reasons.append(
            "the latest model cannot read tonight's samples, as with another tokenizer, "
            "and the candidate has learned no task by which to compare them"
        )
    return decision


def _pair_losses(rival: Attempt, ours: BlockLosses, theirs: BlockLosses, settings: PromotionSettings) -> _Pair:
    our_sums, their_sums, targets = map(np.array, (ours.sums, theirs.sums, ours.targets))
    our_loss, their_loss = (float(sums.sum() / targets.sum()) for sums in (our_sums, their_sums))
    gain = compare_ratios(our_sums, their_sums, targets, lower_is_better=True)
    return _Pair(rival, our_loss, their_loss, gain, settings.loss_tolerance * their_loss)


def _pair_scores(rival: Attempt, ours: Output, theirs: Output, task: str, settings: PromotionSettings) -> _Pair:
    gain = compare_outputs(ours, theirs, task)
    assert gain, "both models were evaluated under tonight's key"
    our_score, their_score = (parse_scores(each.counters)[task].main_score for each in (ours, theirs))
    return _Pair(rival, our_score, their_score, gain, settings.score_tolerance)


def _judge_against_rivals(
    pairs: list[_Pair], what: str, history: History, decision: Decision, *, sign: int
) -> str | None:
    """Adds the comparisons to the decision. Returns the best model's key, or None if the candidate is the new best.

    `sign` is -1 if lower is better. The last pair is with the best model. Falling behind that one by more than the
    tolerance fails even if the gap is unclear, since unclear gaps add up over the nights. Falling behind a latest model
    that is not the best fails only if the gap is also clear.
    """
    if not pairs:
        return None
    best = pairs[-1]
    for pair in pairs:
        is_within = sign * pair.gain.difference >= -pair.tolerance - ROUNDING
        passes = is_within or (pair is not best and pair.gain.verdict != "worse")
        role = "latest"
        if pair is best:
            role = "latest and best" if pair.rival is history.latest else "best"
        against, limit = f"the {role} model, {pair.rival.run}", pair.theirs - sign * pair.tolerance
        decision.add(Comparison(what, pair.ours, against, pair.theirs, limit, pair.gain, _result(passes)))
    # If any lead made a new best, the luckiest night on a small dev set would shut out all equal models after it.
    # So a lead counts only if its interval rules out falling behind by more than the tolerance.
    at_worst = min(sign * end for end in best.gain.interval)
    return None if sign * best.gain.difference > 0 and at_worst > -best.tolerance else best.rival.train


def _compare_with_start(metrics: PretrainMetrics, settings: PromotionSettings) -> Comparison:
    """Each phase has held-out samples of its own, so the start is compared with the end of the first phase."""
    what, loss, start = "the held-out loss", metrics.heldout_loss, metrics.curve[0].heldout_loss
    if len(metrics.phases) > 1:
        what = "the held-out loss after phase 1"
        loss = next(point.heldout_loss for point in metrics.curve if point.step == metrics.phases[0].steps)
    limit = start * (1 + settings.loss_tolerance)
    return Comparison(what, loss, "the model at its start", start, limit, None, _result(loss <= limit))


def _judge_against_floor(
    task: str, what: str, scores: TaskScores, earlier: list[TaskScores], settings: PromotionSettings, decision: Decision
) -> bool:
    """Returns whether the candidate has learned the task. If not, the task gives no ground to promote it.

    Not having learned it is a ground to reject it only if an earlier model did better. Otherwise a line that starts
    small could never get its first model.
    """
    gain, *earlier_gains = map(_gain_over_floor, [scores, *earlier])
    has_learned = gain.verdict == "better"
    has_one_answer = scores.has_one_answer
    is_at_floor = has_one_answer or gain.difference <= 0
    has_lost_it = (is_at_floor and any(each.verdict == "better" for each in earlier_gains)) or (
        has_one_answer and any(each.difference > settings.score_tolerance for each in earlier_gains)
    )
    floor = "a random order" if scores.bm25 else "the commonest answer"
    row = Comparison(what, scores.main_score, floor, scores.floor[scores.main_metric], None, gain, "passes")
    if not has_learned:
        row = row._replace(result="fails" if has_lost_it else "not learned")
        finding = f"the classifier gives one answer to every row of {task}" if has_one_answer else str(row)
        if has_lost_it:
            decision.reasons.append(f"{finding}, though an earlier model was above that floor")
        else:
            decision.notes.append(f"{task} is not shown to be learned, since {finding}")
    decision.comparisons.append(row)
    return has_learned


def _gain_over_floor(scores: TaskScores) -> Gain:
    assert scores.gain_over_floor, "every model was evaluated under tonight's key"
    return scores.gain_over_floor


def _result(passes: bool) -> Literal["passes", "fails"]:
    return "passes" if passes else "fails"
