"""Times whole training steps against transformers' `Trainer`, with the same weights, rows and threads.

    python benchmarks/train_step.py --data DIR [--json] [CASE ...]

DIR holds `text/enwiki-doc` (WikiExtractor files) and `formats/google-bert/vocab.txt`.
The sides take a step each in turn, in fp32. A step is loading, masking, forward, backward, clipping and fused AdamW.
Only real tokens count. ModernBERT's peer has its masked-only head, and batches that are grouped by length.
"""

import copy
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
import transformers
from common import VOCABULARY, argument_parser, report, result, wikipedia_files
from data_stages import run_stages
from trainer_peer import train_with_trainer

from bert_core.settings import Settings
from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Store
from corpus.preprocess import TOKENIZER
from corpus.samples.masking import Masker
from corpus.samples.ragged_arrays import flatten
from corpus.shards import INPUT_IDS, open_shard, write_samples
from corpus.tokenizer.files import load_vocabulary
from training.data.loader import MaskedSteps, SampleStream
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.jobs import Start
from training.model.build import pretraining_model
from training.objectives.masked_lm import pretraining_runner

MODERN = ("model.architecture=modernbert", "model.dropout=0", "model.attention_dropout=0")


class StepCase(NamedTuple):
    size: str
    length: int
    batch_size: int
    steps: int
    """This many steps are timed, after one that is not."""
    shortening: float = 0
    """Rows are cut to a uniform draw to this power. In batches of 8, 1.3 makes half padding and 0.6 a third."""
    is_modern: bool = False


CASES = {
    "mini-128": StepCase("mini", 128, 32, 8),
    "mini-512": StepCase("mini", 512, 8, 8),
    "mini-512-mixed": StepCase("mini", 512, 8, 8, 1.3),
    "base-128": StepCase("base", 128, 32, 3),
    "base-512-mixed": StepCase("base", 512, 8, 3, 0.6),
    # `Trainer` groups by length within 50 batches, so fewer would not show it at its best.
    "modern-mini-512-mixed": StepCase("mini", 512, 8, 50, 1.3, is_modern=True),
}


class Turns(transformers.TrainerCallback):
    """After each of `Trainer`'s steps, takes one of ours."""

    def __init__(self, our_steps: Iterator[object]) -> None:
        self.our_steps = our_steps
        self.seconds: list[tuple[float, float]] = []
        self._clock = time.perf_counter()

    def on_step_end(self, *arguments: Any, **options: Any) -> None:
        their_start, their_end = self._clock, time.perf_counter()
        next(self.our_steps)
        self._clock = time.perf_counter()
        self.seconds.append((self._clock - their_end, their_end - their_start))


def settings_of(case: StepCase) -> Settings:
    """Dropout is each architecture's own on both sides: 0.1 everywhere in BERT, and none in ModernBERT."""
    values = ["samples.objective=mlm", f"samples.length={case.length}", f"model.size={case.size}"]
    values += [f"train.batch_size={case.batch_size}", "train.learning_rate=1e-4", *(MODERN if case.is_modern else ())]
    values += ["train.precision=fp32"]
    return resolve_settings("bert-tiny", values, steps=case.steps + 1)


def shortened(shard: Path, case: StepCase, target: Path) -> Path:
    rows = open_shard(shard).read()[INPUT_IDS].to_pylist()
    if case.shortening:
        full = [row for row in rows if len(row) == case.length]
        lengths = 4 + (case.length - 4) * np.random.default_rng(0).random(len(full)) ** case.shortening
        rows = [[*row[: round(length) - 1], row[-1]] for row, length in zip(full, lengths, strict=True)]
    write_samples(pa.table({INPUT_IDS: rows}), target)
    return target


def measure(name: str, data: Path, folder: Path) -> dict[str, Any]:
    case, settings = CASES[name], settings_of(CASES[name])
    train, size = settings.train, case.batch_size
    samples, shards = run_stages(wikipedia_files(data)[:1], data / VOCABULARY, Store(folder), settings)
    stream = SampleStream([shortened(shards.read()[0], case, folder / "rows")], 0)
    tokenizer = samples.folder / TOKENIZER
    model = pretraining_model(settings, tokenizer, Start())

    rows = stream.take(0, train.steps * size)
    lengths = flatten(rows[INPUT_IDS])[1]
    order = np.arange(len(rows))
    if case.is_modern:
        model.sparse_prediction = True
        order[size:] = size + np.argsort(-lengths[size:])
    ranks = Ranks(torch.device("cpu"))
    runner, _, capacity = pretraining_runner(copy.deepcopy(model), train, ranks)
    masked = MaskedSteps(Masker.of(load_vocabulary(tokenizer), train), ranks, capacity)
    turns = Turns(runner.steps(Phase(train, lambda step: masked(stream.take(step * size, size)))))
    train_with_trainer(model, rows.take(order), tokenizer, train, [turns])

    timed = lengths[order][size:].reshape(-1, size)
    ours, theirs = (timed.sum() / np.sum(turns.seconds[1:], axis=0)).tolist()
    padding = 1 - timed.mean() / timed.max(1).mean()
    return result(name, "transformers", ours, theirs, "tokens/s") | {"their_padding": round(float(padding), 2)}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()}")
    results = []
    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(name, options.data, Path(folder)))
    report(results, options.json)


if __name__ == "__main__":
    main()
