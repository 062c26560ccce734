"""Masked language modelling, with next-sentence prediction where the samples are pairs."""

from pathlib import Path
from typing import Any

import numpy as np

from bert_core.results.training import HeldoutScores
from bert_core.settings import TrainSettings
from corpus.samples.masking import Masker
from corpus.tokenizer.files import load_tokenizer
from training.data.batch import Capacity
from training.data.loader import MaskedSteps, SampleStream
from training.devices.fast_path import FastPath, choose_path
from training.engine.ranks import Ranks
from training.engine.step_runner import StepRunner
from training.evaluation.heldout import Heldout
from training.export.huggingface import export
from training.jobs import TrainJob
from training.model.build import pooler_of, pretraining_model
from training.model.costs import RunSize, training_flops
from training.model.pooling import keep_pooling
from training.model.sizes import CPU_MICRO_BATCH_TOKENS, ModelShape
from training.objectives.heads import Pretrainer
from training.objectives.pretraining import Pretraining

SIZING_ROWS = 8192
"""Micro-batches of a fixed shape are sized by this many rows."""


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


class MaskedLM(Pretraining):
    def __init__(self, job: TrainJob, ranks: Ranks) -> None:
        super().__init__(job, ranks)
        train = job.settings.train
        self.loss_names = ("loss", "next_sentence_loss", *(["repeat_loss"] if train.detect_repeats else []))
        self.model = self.starting_model()
        size = RunSize.of(job.settings, [(data.rows, data.tokens) for data in job.data])
        self.runner, self.path, self._capacity = pretraining_runner(self.model, train, ranks, size)
        self._shape = ModelShape.of(self.model.config.to_dict())
        self.heldouts = [Heldout(data.heldout.files(), self.vocabulary, ranks, self._capacity) for data in job.data]
        self.make_phases()

    def starting_model(self) -> Any:
        job = self.job
        return pretraining_model(job.settings, job.tokenizer.read(), job.start, job.token_counts.read())

    def steps_of(self, stream: SampleStream, train: TrainSettings) -> MaskedSteps:
        masker = Masker.of(self.vocabulary, train)
        steps = MaskedSteps(masker, self.ranks, self._capacity, labels_repeats=bool(train.detect_repeats))
        if not self.path.has_fixed_shapes:
            return steps
        return steps.in_fixed_shapes(stream.take(0, min(SIZING_ROWS, stream.rows)), train.batch_size)

    def flops(self, lengths: np.ndarray, phase: int) -> float:
        return training_flops(self._shape, lengths, self.schedules[phase].mask_rate)

    def heldout_scores(self, phase: int) -> HeldoutScores:
        return self.heldouts[phase].scores(self.runner)

    def scores_alone(self, model: Any) -> HeldoutScores:
        alone = Ranks(self.ranks.device)
        parts, capacity = self.job.data[-1].heldout.files(), Capacity(CPU_MICRO_BATCH_TOKENS)
        runner = StepRunner(Pretrainer(model), self.job.settings.train, alone, self.path.precision)
        return Heldout(parts, self.vocabulary, alone, capacity).scores(runner)

    def write_pooling(self, folder: Path) -> None:
        if self.job.start.folder:
            keep_pooling(self.job.start.folder.read(), folder)

    def write_model(self, model: Any, folder: Path) -> dict[str, Any]:
        job, heldout = self.job, self.heldouts[-1]
        if job.start.folder and getattr(model.base_model, "pooler", False) is None:
            model.base_model.pooler = pooler_of(job.start.folder.read())  # A classifier will read through it.
        export(model, job.tokenizer.read(), folder)
        self.write_pooling(folder)
        filled_in = heldout.filled_in(Pretrainer(model), load_tokenizer(job.tokenizer.read()))
        return {"filled_in": filled_in, **heldout.unigram_scores(np.load(job.token_counts.read()))}
