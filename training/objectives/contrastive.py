"""Training an embedder: each query must pick its own passage from all those of the global batch."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import transformers

from bert_core.families import FAMILIES, longest_sequence
from bert_core.hub import pooling_files
from bert_core.results.training import LEAST_TELLING_CHANCE_LOSS, HeldoutScores
from bert_core.settings import TrainSettings
from corpus.tokenizer.files import load_tokenizer
from training.data.batch import Capacity
from training.data.loader import SampleStream
from training.data.queries import QuerySteps
from training.devices.fast_path import FastPath, choose_path
from training.engine.contrastive_runner import ContrastiveRunner
from training.engine.ranks import Ranks
from training.evaluation.heldout_queries import HeldoutQueries
from training.export.huggingface import export
from training.jobs import TrainJob
from training.model.build import load_model
from training.model.costs import training_flops
from training.model.pooling import Pooling, keep_pooling, write_mean_pooling
from training.model.sizes import ModelShape
from training.objectives.embedder import Embedder
from training.objectives.pretraining import Pretraining


class EmbedderSetup(NamedTuple):
    path: FastPath
    runner: ContrastiveRunner
    steps: QuerySteps

    @classmethod
    def of(cls, model: Any, pooling: Pooling, tokenizer: Path, train: TrainSettings, ranks: Ranks) -> Self:
        """Puts an encoder on the fastest path, without dropout. Every rank must call this."""
        attention_key = FAMILIES[model.config.model_type].key("attention_probs_dropout_prob")
        dropout = getattr(model.config, attention_key)
        setattr(model.config, attention_key, 0.0)
        path = choose_path(model.config, ranks, train)
        path.execution.rounds_shapes |= bool(path.execution.compiler)  # No two micro-batches have the same shape.
        embedder = path.build(partial(Embedder, pooling=pooling), model)
        setattr(model.config, attention_key, dropout)  # Whoever fine-tunes the model later should get its dropout.
        for module in embedder.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0

        encode = partial(load_tokenizer(tokenizer).encode, add_special_tokens=False)
        query, document = (encode(pooling.prepared("", role)).ids for role in ("query", "document"))
        longest = min(pooling.length, longest_sequence(model.config.to_dict()) or pooling.length)
        steps = QuerySteps(
            ranks, Capacity(path.micro_batch_tokens(model.config, train, ranks)), longest, (query, document)
        )
        return cls(path, ContrastiveRunner(embedder, train, ranks, path.precision, train.zero_stage), steps)


class Contrastive(Pretraining):
    runner: ContrastiveRunner

    def __init__(self, job: TrainJob, ranks: Ranks) -> None:
        super().__init__(job, ranks)
        assert job.start.folder
        self._start = job.start.folder.read()
        self._pooling, self.model = Pooling.of(self._start), self.starting_model()
        self.path, self.runner, self._steps = self._setup(self.model, job.settings.train, ranks)
        self._shape = ModelShape.of(self.model.config.to_dict())
        self._heldouts = [HeldoutQueries(data.heldout.files(), self._steps) for data in job.data]
        self.is_loss_telling = self._heldouts[-1].chance_scores()["chance_loss"] >= LEAST_TELLING_CHANCE_LOSS
        self.make_phases()

    def starting_model(self) -> Any:
        torch.manual_seed(self.job.settings.train.seed)
        return load_model(transformers.AutoModel, self._start)

    def steps_of(self, stream: SampleStream, train: TrainSettings) -> QuerySteps:
        return self._steps

    def flops(self, lengths: np.ndarray, phase: int) -> float:
        return training_flops(self._shape, lengths, mask_rate=0)

    def heldout_scores(self, phase: int) -> HeldoutScores:
        return self._heldouts[phase].scores(self.runner)

    def scores_alone(self, model: Any) -> HeldoutScores:
        _, runner, steps = self._setup(model, self.job.settings.train, Ranks(self.ranks.device))
        return HeldoutQueries(self.job.data[-1].heldout.files(), steps).scores(runner)

    def write_pooling(self, folder: Path) -> None:
        if pooling_files(self._start):
            keep_pooling(self._start, folder)
        else:
            write_mean_pooling(folder, self._shape.width, self._steps.longest)

    def write_model(self, model: Any, folder: Path) -> dict[str, Any]:
        export(model, self.job.tokenizer.read(), folder)
        self.write_pooling(folder)
        return {"filled_in": [], **self._heldouts[-1].chance_scores()}

    def _setup(self, model: Any, train: TrainSettings, ranks: Ranks) -> EmbedderSetup:
        return EmbedderSetup.of(model, self._pooling, self.job.tokenizer.read(), train, ranks)
