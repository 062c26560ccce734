"""Whole runs of `modern-tiny` on `text/enwiki-doc`, without Prefect, Ray or checkpoints."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from common import wikipedia_files
from data_stages import run_stages

from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Store
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER
from corpus.tokenizer.files import load_vocabulary
from training.devices.fast_path import set_up
from training.engine.ranks import Ranks
from training.jobs import PhaseData, Start
from training.model.build import pretraining_model
from training.objectives.heldout import Heldout
from training.objectives.phase import plan_phases

RECIPE = "modern-tiny"
ALONE = Ranks(torch.device("cpu"))


class Outcome(NamedTuple):
    heldout_loss: float
    seconds: float
    """Of the steps, loading included."""
    processor_seconds: float = 0


class TinyRuns:
    def __init__(self, data: Path, folder: Path) -> None:
        samples, shards = run_stages(wikipedia_files(data), None, Store(folder), resolve_settings(RECIPE))
        self.data = PhaseData.of(samples, shards)
        self.tokenizer, self.token_counts = samples.folder / TOKENIZER, samples.folder / TOKEN_COUNTS
        self.vocabulary = load_vocabulary(self.tokenizer)

    def run(self, *overrides: str) -> Outcome:
        """With its whole schedule, down to a rate of zero."""
        settings = resolve_settings(RECIPE, list(overrides))
        model = pretraining_model(settings, self.tokenizer, Start(), self.token_counts)
        trainer, room, fixed_shapes, _ = set_up(model, settings.train, ALONE)
        data = [self.data] * len(settings.phases)
        phases = plan_phases(settings, data, self.vocabulary, ALONE, room, fixed_shapes=fixed_shapes)
        started, spent = time.perf_counter(), time.process_time()
        for phase in phases:
            for _ in trainer.steps(phase.load_step, phase.train, earlier=phase.earlier_steps):
                pass
        seconds = time.perf_counter() - started, time.process_time() - spent
        return Outcome(phases[-1].heldout.loss(trainer), *seconds)

    def heldout_loss(self, model: Any) -> float:
        """Of a model that was trained by other code."""
        trainer, room, *_ = set_up(model, resolve_settings(RECIPE).train, ALONE)
        return Heldout(self.data.heldout, self.vocabulary, ALONE, room).loss(trainer)
