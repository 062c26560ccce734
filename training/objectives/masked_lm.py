"""Pre-training: masked language modelling, with next-sentence prediction where the samples are pairs."""

import math
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from bert_core.errors import DamagedOutput, Diverged
from bert_core.events import warn
from bert_core.results.training import HeldoutPoint, PhaseLength, PretrainMetrics
from bert_core.settings import TrainSettings
from corpus.samples.masking import Masker
from corpus.tokenizer.files import load_tokenizer, load_vocabulary
from training.data.batch import Capacity
from training.data.loader import MaskedSteps, SampleStream
from training.devices.fast_path import FastPath, choose_path
from training.engine.best_model import RISE, Candidate, model_to_export
from training.engine.checkpoints import Checkpoints, TrainingState, open_checkpoint
from training.engine.monitor import speed_of
from training.engine.objective import Figures, Objective
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.engine.step_runner import StepRunner
from training.evaluation.heldout import Heldout
from training.export.huggingface import export, model_of_checkpoint
from training.jobs import MODEL, TrainJob, WorkerJob, schedules
from training.model.build import pooler_of, pretraining_model
from training.model.costs import RunSize, training_flops
from training.model.new_vocabulary import has_a_row_for_each_token
from training.model.sizes import CPU_MICRO_BATCH_TOKENS, ModelShape
from training.objectives.heads import Pretrainer

SIZING_ROWS = 8192
"""Micro-batches of a fixed shape are sized by this many rows."""
LONGEST_CHECKPOINT_INTERVAL = 1000
BLOW_UP = 1.5
"""A held-out loss this many times that of blind guessing has diverged, though it is still a number."""
RISE_FROM_AVERAGING = 1.25
"""An average with the start may have this many times the adapted model's loss. About 1.1 is usual."""


def pretraining_runner(
    model: Any, train: TrainSettings, ranks: Ranks, size: RunSize | None = None
) -> tuple[StepRunner, FastPath, Capacity]:
    """Puts a transformers model on the fastest path, and sizes its micro-batches. Every rank must call this."""
    path = choose_path(model.config, ranks, train, size)
    words, is_alone_on_cpu = model.get_input_embeddings(), ranks.device.type == "cpu" and ranks.size == 1
    if is_alone_on_cpu and not path.execution.compiler and words.weight is model.get_output_embeddings().weight:
        words.sparse = True  # The gradient's few rows are added to the decoder's, and need no table of their own.
    runner = path.runner(path.build(Pretrainer, model), train, ranks, train.zero_stage)
    return runner, path, Capacity(path.micro_batch_tokens(model.config, train, ranks))


class MaskedLM(Objective):
    scores_before_training = True

    def __init__(self, job: TrainJob, ranks: Ranks) -> None:
        self.job, self.ranks, train = job, ranks, job.settings.train
        self.loss_names = ("loss", "next_sentence_loss", *(["repeat_loss"] if train.detect_repeats else []))
        self.model = self._starting_model()
        size = RunSize.of(job.settings, [(data.rows, data.tokens) for data in job.data])
        self.runner, self.path, self._capacity = pretraining_runner(self.model, train, ranks, size)
        self._shape = ModelShape.of(self.model.config.to_dict())
        self._vocabulary = load_vocabulary(job.tokenizer.read())
        self._schedules = schedules(job.settings, job.data)
        self._streams = [SampleStream(data.shards.files(), train.seed) for data in job.data]
        self.heldouts = [Heldout(data.heldout.files(), self._vocabulary, ranks, self._capacity) for data in job.data]
        self.phases = [self._phase(number, schedule) for number, schedule in enumerate(self._schedules)]
        self._has_warned_of_rise = False

    def score(self, state: TrainingState) -> Figures:
        scores = self.heldouts[state.phase].scores(self.runner)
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

    def flops(self, lengths: np.ndarray, phase: int) -> float:
        return training_flops(self._shape, lengths, self._schedules[phase].mask_rate)

    def data_identity(self) -> dict[str, str]:
        return {f"the data of phase {number}": stream.fingerprint for number, stream in enumerate(self._streams, 1)}

    def export(self, job: WorkerJob, state: TrainingState, checkpoints: Checkpoints) -> PretrainMetrics:
        speed = speed_of(self.runner, state.tokens, state.samples, state.flops, state.seconds_waited, state.seconds)
        curve = [HeldoutPoint.model_validate(row) for row in state.curve]
        candidates = self._candidates(curve, state.best_step)
        exported = self._choose(candidates, checkpoints)
        point, heldout, tokenizer = candidates[exported], self.heldouts[-1], job.tokenizer.read()
        if exported == "start":
            model = self._starting_model()
        else:
            open_checkpoint(checkpoint := checkpoints.of_step(point.step))
            model = model_of_checkpoint(checkpoint)
        share = job.settings.train.start_share if job.start.folder and exported != "start" else None
        if share:
            start = self._starting_model()
            averaged = _averaged(model, start, share, has_new_vocabulary=bool(job.start.replaced_tokenizer))
            measured = self._measured(deepcopy(averaged), point.step)
            limit = min(candidates["start"].heldout_loss, RISE_FROM_AVERAGING * point.heldout_loss)
            if measured.heldout_loss <= max(point.heldout_loss, limit):
                model, point = averaged, measured
            else:  # The two models have grown too far apart for anything between them to work.
                share = None
        if job.start.folder and getattr(model.base_model, "pooler", False) is None:
            model.base_model.pooler = pooler_of(job.start.folder.read())  # A classifier will read through it.
        export(model, tokenizer, job.folder / MODEL)
        phases = [
            PhaseLength(steps=train.steps, epochs=train.steps * train.batch_size / stream.rows)
            for train, stream in zip(self._schedules, self._streams, strict=True)
        ]
        return PretrainMetrics(
            **self.common_metrics(state),
            **speed._asdict(),
            **point.model_dump(exclude={"step", "train_loss"}),
            **heldout.unigram_scores(np.load(self.job.token_counts.read())),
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
            filled_in=heldout.filled_in(Pretrainer(model), load_tokenizer(tokenizer)),
        )

    def _starting_model(self) -> Any:
        """Builds the same weights at every call, so the start needs no checkpoint."""
        job = self.job
        return pretraining_model(job.settings, job.tokenizer.read(), job.start, job.token_counts.read())

    def _phase(self, number: int, train: TrainSettings) -> Phase:
        stream, earlier = self._streams[number], self._schedules[:number]
        masker = Masker.of(self._vocabulary, train)
        masked_steps = MaskedSteps(masker, self.ranks, self._capacity, labels_repeats=bool(train.detect_repeats))
        if self.path.has_fixed_shapes:
            masked_steps = masked_steps.in_fixed_shapes(stream.take(0, min(SIZING_ROWS, stream.rows)), train.batch_size)
        # A phase on the same shards as an earlier one reads on from where that one stopped.
        first_sample = sum(
            other.steps * other.batch_size
            for other, data in zip(earlier, self.job.data, strict=False)
            if data.shards == self.job.data[number].shards
        )
        tenth = max(1, train.steps // 10)
        return Phase(
            train,
            lambda step: masked_steps(stream.select(first_sample + step * train.batch_size, train.batch_size)),
            earlier_steps=sum(other.steps for other in earlier),
            save_every=train.checkpoint_every or min(tenth, LONGEST_CHECKPOINT_INTERVAL),
            score_every=train.heldout_every or tenth,
        )

    def _warn_once_of_rise(self, loss: float, state: TrainingState) -> None:
        has_risen = state.best_loss is not None and loss > RISE * state.best_loss
        if has_risen and not self._has_warned_of_rise and self.ranks.is_first:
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
            candidates["start"] = self._measured(self._starting_model(), step=0)
        return candidates

    def _measured(self, model: Any, step: int) -> HeldoutPoint:
        """Scores a model on the last phase's held-out samples, on this rank alone. The model is used up."""
        alone = Ranks(self.ranks.device)
        parts, capacity = self.job.data[-1].heldout.files(), Capacity(CPU_MICRO_BATCH_TOKENS)
        runner = StepRunner(Pretrainer(model), self.job.settings.train, alone, self.path.precision)
        scores = Heldout(parts, self._vocabulary, alone, capacity).scores(runner)
        return HeldoutPoint(step=step, train_loss=None, **scores.model_dump())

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
