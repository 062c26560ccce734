"""The models and batches on which the CPU's training step is measured, and the rate that it is held against."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from common import VOCABULARY, wikipedia_files
from data_stages import run_stages

from bert_core.hub import locate
from bert_core.settings import Settings
from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Store
from corpus.preprocess import TOKENIZER
from corpus.samples.masking import Masker
from corpus.shards import INPUT_IDS, open_shard, write_samples
from corpus.tokenizer.files import load_vocabulary
from training.data.loader import MaskedSteps, SampleStream
from training.devices.fast_path import FastPath
from training.devices.precision import SHORT_TYPES
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.engine.step_runner import StepResult
from training.jobs import Start
from training.model.build import pretraining_model
from training.model.kernels.onednn import onednn_linear
from training.objectives.masked_lm import pretraining_runner

WARM_UP_STEPS = 2
MATRIX_SIZE = 2048
XLM_R = "FacebookAI/xlm-roberta-base"


class StepCase(NamedTuple):
    size: str
    length: int
    batch_size: int
    steps: int
    """This many steps follow the warm-up."""
    shortening: float = 0
    """Rows are cut to a uniform draw to this power. In batches of 8, 1.3 makes half padding and 0.6 a third."""
    architecture: str = "bert"


CASES = {
    "mini-128": StepCase("mini", 128, 32, 8),
    "mini-512": StepCase("mini", 512, 8, 8),
    "mini-512-mixed": StepCase("mini", 512, 8, 8, 1.3),
    "base-128": StepCase("base", 128, 32, 2),
    "base-512-mixed": StepCase("base", 512, 8, 3, 0.6),
    # `Trainer` groups by length within 50 batches, so fewer would not show it at its best.
    "modern-mini-512-mixed": StepCase("mini", 512, 8, 50, 1.3, "modernbert"),
    # For a larger batch, the peer's logits and both models would not fit into 24 GB.
    "xlm-roberta-128": StepCase("base", 128, 8, 3, architecture="xlm-roberta"),
}


class Workload(NamedTuple):
    """A case's settings, with its rows of Wikipedia text."""

    settings: Settings
    tokenizer: Path
    stream: SampleStream

    @classmethod
    def of(cls, case: StepCase, data: Path, folder: Path, *more_settings: str) -> Self:
        """Dropout is each architecture's own: none in ModernBERT, and 0.1 everywhere in the others."""
        dropout = 0 if case.architecture == "modernbert" else 0.1
        values = ["samples.objective=mlm", f"samples.length={case.length}", f"train.batch_size={case.batch_size}"]
        values += [f"model.size={case.size}", f"model.architecture={case.architecture}", "train.learning_rate=1e-4"]
        values += [f"model.dropout={dropout}", f"model.attention_dropout={dropout}", *more_settings]
        settings = resolve_settings("bert-tiny", values, steps=WARM_UP_STEPS + case.steps)
        vocabulary = data / VOCABULARY
        if case.architecture == "xlm-roberta":
            vocabulary = locate(XLM_R, ["config.json", "tokenizer.json", "tokenizer_config.json"], "tokenizer")
        samples, shards = run_stages(wikipedia_files(data)[:1], vocabulary, Store(folder), settings)
        stream = SampleStream([_shortened(shards.read()[0], case, folder / "rows")], 0)
        return cls(settings, samples.folder / TOKENIZER, stream)

    def model(self) -> Any:
        """Returns a new model, with the same weights at every call."""
        return pretraining_model(self.settings, self.tokenizer, Start())

    def our_steps(self) -> tuple[Iterator[StepResult], FastPath]:
        """Returns the steps of a new model on the path that a run takes by default."""
        train, ranks, size = self.settings.train, Ranks(torch.device("cpu")), self.settings.train.batch_size
        runner, path, capacity = pretraining_runner(self.model(), train, ranks)
        masked = MaskedSteps(Masker.of(load_vocabulary(self.tokenizer), train), ranks, capacity)
        if path.has_fixed_shapes:
            masked = masked.in_fixed_shapes(self.stream.take(0, self.stream.rows), size)
        return runner.steps(Phase(train, lambda step: masked(self.stream.select(step * size, size)))), path


def matrix_rate(precision: str) -> float:
    """Returns the operations a second of a large product on one core, on the faster of torch's libraries."""
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE).to(SHORT_TYPES.get(precision, torch.float32))
    products: list[Any] = [torch.mm, onednn_linear] if torch.backends.mkldnn.is_available() else [torch.mm]
    seconds = []
    for product in 3 * products:
        started = time.process_time()
        product(matrix, matrix)
        seconds.append(time.process_time() - started)
    return 2 * MATRIX_SIZE**3 / min(seconds)


def _shortened(shard: Path, case: StepCase, target: Path) -> Path:
    rows = open_shard(shard).read()[INPUT_IDS].to_pylist()
    if case.shortening:
        full = [row for row in rows if len(row) == case.length]
        lengths = 4 + (case.length - 4) * np.random.default_rng(0).random(len(full)) ** case.shortening
        rows = [[*row[: round(length) - 1], row[-1]] for row, length in zip(full, lengths, strict=True)]
    write_samples(pa.table({INPUT_IDS: rows}), target)
    return target
