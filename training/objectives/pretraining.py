"""What the objectives that train on a corpus share: phases, held-out scores, and the choice of the exported model."""

import math
from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from bert_core.errors import DamagedOutput, Diverged
from bert_core.events import warn
from bert_core.results.training import HeldoutPoint, HeldoutScores, PhaseLength, PretrainMetrics
from bert_core.settings import TrainSettings
from corpus.tokenizer.files import load_vocabulary
from training.data.batch import Step
from training.data.loader import SampleStream, Selection
from training.engine.best_model import RISE, Candidate, model_to_export
from training.engine.checkpoints import Checkpoints, TrainingState, open_checkpoint
from training.engine.monitor import speed_of
from training.engine.objective import Figures, Objective
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.export.huggingface import model_of_checkpoint
from training.jobs import MODEL, TrainJob, WorkerJob, schedules
from training.model.new_vocabulary import has_a_row_for_each_token

LONGEST_CHECKPOINT_INTERVAL = 1000
BLOW_UP = 1.5
"""A held-out loss this many times that of blind guessing has diverged, though it is still a number."""
RISE_FROM_AVERAGING = 1.25
"""An average with the start may have this many times the adapted model's loss. About 1.1 is usual."""


class Pretraining(Objective):
    """A subclass sets up its model and its runner, and then calls `make_phases`."""

    scores_before_training = True
    is_loss_telling = True
    """This is false if too little is held out for the loss to be worth a warning."""

    def __init__(self, job: TrainJob, ranks: Ranks) -> None:
        self.job, self.ranks = job, ranks
        self.vocabulary = load_vocabulary(job.tokenizer.read())
        self.schedules = schedules(job.settings, job.data)
        self._streams = [SampleStream(data.shards.files(), job.settings.train.seed) for data in job.data]
        self._has_warned_of_rise = False

    @abstractmethod
    def starting_model(self) -> Any:
        """Builds the same weights at every call, so the start needs no checkpoint."""

    @abstractmethod
    def steps_of(self, stream: SampleStream, train: TrainSettings) -> Callable[[Selection], Step]:
        """Returns what turns a global batch of a phase's samples into this rank's step."""

    @abstractmethod
    def heldout_scores(self, phase: int) -> HeldoutScores:
        """Scores the model that is being trained. Every rank calls this."""

    @abstractmethod
    def scores_alone(self, model: Any) -> HeldoutScores:
        """Scores another model on the last phase's held-out samples, on this rank alone. The model is used up."""

    @abstractmethod
    def write_model(self, model: Any, folder: Path) -> dict[str, Any]:
        """Exports the model, and returns the fields of `PretrainMetrics` that are particular to the objective."""

    def make_phases(self) -> None:
        self.phases = [self._phase(number, schedule) for number, schedule in enumerate(self.schedules)]

    def score(self, state: TrainingState) -> Figures:
        scores = self.heldout_scores(state.phase)
        loss = scores.heldout_loss
        # A model that came from elsewhere may start out worse than blind guessing.
        first_loss = (state.curve[0]["heldout_loss"] or 0) if state.curve else loss
        if not math.isfinite(loss) or loss > BLOW_UP * max(first_loss, math.log(self.model.config.vocab_size)):
            raise Diverged(self.divergence_message.format(step=state.step, sign=f"the held-out loss is {loss:.3g}"))
        self._warn_once_of_rise(loss, state)
        # Only a scheduled checkpoint can be the best one. Otherwise the exported model would depend on the clock.
        if self.phases[state.phase].saves_after(state.step) and (state.best_loss is None or loss < state.best_loss):
            state.best_step, state.best_loss = state.step, loss
        return {"train_loss": state.recent_loss, **scores.model_dump()}

    def scalars_of(self, scores: Figures) -> Figures:
        return {f"heldout/{name.removeprefix('heldout_')}": scores[name] for name in scores if name != "train_loss"}

    def data_identity(self) -> dict[str, str]:
        return {f"the data of phase {number}": stream.fingerprint for number, stream in enumerate(self._streams, 1)}

    def export(self, job: WorkerJob, state: TrainingState, checkpoints: Checkpoints) -> PretrainMetrics:
        speed = speed_of(self.runner, state.tokens, state.samples, state.flops, state.seconds_waited, state.seconds)
        curve = [HeldoutPoint.model_validate(row) for row in state.curve]
        candidates = self._candidates(curve, state.best_step)
        exported = self._choose(candidates, checkpoints)
        point = candidates[exported]
        if exported == "start":
            model = self.starting_model()
        else:
            open_checkpoint(checkpoint := checkpoints.of_step(point.step))
            model = model_of_checkpoint(checkpoint)
        share = job.settings.train.start_share if job.start.folder and exported != "start" else None
        if share:
            start = self.starting_model()
            averaged = _averaged(model, start, share, has_new_vocabulary=bool(job.start.replaced_tokenizer))
            measured = self._measured(deepcopy(averaged), point.step)
            limit = min(candidates["start"].heldout_loss, RISE_FROM_AVERAGING * point.heldout_loss)
            # An embedder's held-out loss favours the kind of query that it trained on, so it cannot judge.
            if job.settings.trains_embedder or measured.heldout_loss <= max(point.heldout_loss, limit):
                model, point = averaged, measured
            else:  # The two models have grown too far apart for anything between them to work.
                share = None
        phases = [
            PhaseLength(steps=train.steps, epochs=train.steps * train.batch_size / stream.rows)
            for train, stream in zip(self.schedules, self._streams, strict=True)
        ]
        return PretrainMetrics(
            **self.common_metrics(state),
            **speed._asdict(),
            **point.model_dump(exclude={"step", "train_loss"}),
            **self.write_model(model, job.folder / MODEL),
            exported=exported,
            exported_step=point.step,
            start_share=share,
            heldout_perplexity=math.exp(point.heldout_loss),
            last_heldout_loss=candidates["last"].heldout_loss,
            start_heldout_loss=candidates["start"].heldout_loss if "start" in candidates else None,
            best_step=state.best_step,
            best_heldout_loss=state.best_loss,
            epochs=sum(phase.epochs for phase in phases),
            phases=phases,
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            curve=curve,
        )

    def _phase(self, number: int, train: TrainSettings) -> Phase:
        stream, earlier = self._streams[number], self.schedules[:number]
        step_of = self.steps_of(stream, train)
        # A phase on the same shards as an earlier one reads on from where that one stopped.
        first_sample = sum(
            other.steps * other.batch_size
            for other, data in zip(earlier, self.job.data, strict=False)
            if data.shards == self.job.data[number].shards
        )
        tenth = max(1, train.steps // 10)
        return Phase(
            train,
            lambda step: step_of(stream.select(first_sample + step * train.batch_size, train.batch_size)),
            earlier_steps=sum(other.steps for other in earlier),
            save_every=train.checkpoint_every or min(tenth, LONGEST_CHECKPOINT_INTERVAL),
            score_every=train.heldout_every or tenth,
        )

    def _warn_once_of_rise(self, loss: float, state: TrainingState) -> None:
        has_risen = state.best_loss is not None and loss > RISE * state.best_loss
        if has_risen and not self._has_warned_of_rise and self.ranks.is_first and self.is_loss_telling:
            warn(
                f"The held-out loss has risen from {state.best_loss:.3f} at step {state.best_step:,} to {loss:.3f}. "
                "The model may be learning its text by heart, or the rate is too high. The best checkpoint is kept."
            )
        self._has_warned_of_rise = has_risen

    def _candidates(self, curve: list[HeldoutPoint], best_step: int | None) -> dict[Candidate, HeldoutPoint]:
        """Returns the step of each model that can be exported, and its scores on the last phase's held-out samples."""
        candidates: dict[Candidate, HeldoutPoint] = {"last": curve[-1]}
        if best_step:
            candidates["best"] = next(point for point in curve if point.step == best_step)
        if len(self.phases) == 1:
            candidates["start"] = curve[0]
        elif self.job.start.folder:  # The curve has the start's scores on the first phase's samples only.
            candidates["start"] = self._measured(self.starting_model(), step=0)
        return candidates

    def _measured(self, model: Any, step: int) -> HeldoutPoint:
        return HeldoutPoint(step=step, train_loss=None, **self.scores_alone(model).model_dump())

    def _choose(self, candidates: dict[Candidate, HeldoutPoint], checkpoints: Checkpoints) -> Candidate:
        losses = {name: point.heldout_loss for name, point in candidates.items()}
        if model_to_export(losses, self.job.settings.train) == "best":
            try:
                open_checkpoint(checkpoints.of_step(candidates["best"].step))
            except DamagedOutput as damage:
                warn(f"{damage}. It was the best checkpoint, and cannot be exported.")
                del losses["best"]
        return model_to_export(losses, self.job.settings.train)


@torch.no_grad()
def _averaged(model: Any, start: Any, share: float, *, has_new_vocabulary: bool) -> Any:
    """Returns `start`, moved most of the way to `model`. It keeps more of what it knew before it was adapted.

    If the whole vocabulary is new, its first embeddings were only guesses, so they get no share.
    """
    for (name, first), trained in zip(start.named_parameters(), model.parameters(), strict=True):
        first.lerp_(trained, 1 if has_new_vocabulary and has_a_row_for_each_token(name) else 1 - share)
    return start
