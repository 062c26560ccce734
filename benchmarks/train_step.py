"""Times training steps on one core against transformers' `Trainer` at its best, with the same weights and rows.

    python benchmarks/train_step.py --data DIR [--json] [CASE ...]

DIR holds `text/enwiki-doc` (WikiExtractor files) and `formats/google-bert/vocab.txt`. XLM-R's tokenizer comes from the
Hub. A step is loading, masking, forward, backward, clipping and fused AdamW, and only real tokens count. The clock is
the process's CPU time.

We run with our defaults. The peer shares our allocator's settings. It runs with SDPA, with eager attention, and with
SDPA and `torch.compile`; where the processor has bf16 units, it runs each in fp32 and in bf16. Each variant takes its
steps in turn with ours, and the one that comes nearest to us is reported. Steps in which it compiles do not count.
ModernBERT's peer also has its masked-only head, and batches that are grouped by length.

Our share of the matrix rate is the model's operations a second over those of a large product in our precision, which
is timed after every step. The model's operations include all of the last layer, although we skip most of it.
"""

import gc
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from common import case_arguments, processor, report, result
from step_cases import CASES, WARM_UP_STEPS, Workload, matrix_rate
from torch._dynamo.utils import counters
from trainer_peer import peer_precisions, train_with_trainer

from corpus.samples.ragged_arrays import flatten
from corpus.shards import INPUT_IDS
from training.engine.step_runner import StepResult
from training.model.costs import training_flops
from training.model.sizes import ModelShape

VARIANTS = ["SDPA", "eager attention", "compiled"]


class Turn(NamedTuple):
    our_lengths: np.ndarray
    our_seconds: float
    their_seconds: float
    has_compiled: bool
    matrix_rate: float


class Turns(transformers.TrainerCallback):
    """After each of `Trainer`'s steps, takes one of ours."""

    def __init__(self, our_steps: Iterator[StepResult], precision: str) -> None:
        self.our_steps, self.precision = our_steps, precision
        self.turns: list[Turn] = []
        self._clock, self._graphs = time.process_time(), 0

    def on_step_end(self, *arguments: Any, **options: Any) -> None:
        their_end, graphs = time.process_time(), counters["stats"]["unique_graphs"]
        lengths = next(self.our_steps).lengths
        seconds = time.process_time() - their_end, their_end - self._clock
        self.turns.append(Turn(lengths, *seconds, graphs != self._graphs, matrix_rate(self.precision)))
        self._clock, self._graphs = time.process_time(), graphs


def against_variant(name: str, work: Workload, precision: str, variant: str) -> dict[str, Any]:
    train, model = work.settings.train, work.model()
    model.set_attn_implementation("eager" if variant == "eager attention" else "sdpa")
    rows, size = work.stream.take(0, train.steps * train.batch_size), train.batch_size
    lengths, order = flatten(rows[INPUT_IDS])[1], np.arange(len(rows))
    if CASES[name].architecture == "modernbert":
        model.sparse_prediction = True
        first = WARM_UP_STEPS * size
        order[first:] = first + np.argsort(-lengths[first:])
    our_steps, path = work.our_steps()
    clock = Turns(our_steps, path.precision)
    options = {"bf16": precision == "bf16", "torch_compile": variant == "compiled"}
    train_with_trainer(model, rows.take(order), work.tokenizer, train, [clock], **options)

    timed = [number for number, turn in enumerate(clock.turns) if number >= WARM_UP_STEPS and not turn.has_compiled]
    peer = f"transformers in {precision}, {variant}"
    if not timed:
        sys.exit(f"{peer} compiled in every step of {name}. Give that case more steps.")
    turns, their_lengths = [clock.turns[number] for number in timed], lengths[order].reshape(-1, size)[timed]
    our_lengths, our_seconds = np.concatenate([turn.our_lengths for turn in turns]), sum(t.our_seconds for t in turns)
    ours, theirs = our_lengths.sum() / our_seconds, their_lengths.sum() / sum(turn.their_seconds for turn in turns)
    flops = training_flops(ModelShape.of(model.config.to_dict()), our_lengths, train.mask_rate)
    rate = float(np.median([turn.matrix_rate for turn in turns]))
    figures = result(name, peer, float(ours), float(theirs), "tokens/s") | {
        "their_padding": round(float(1 - their_lengths.mean() / their_lengths.max(1).mean()), 2),
        "our_precision": path.precision,
        "matrix_gigaflops": round(rate / 1e9),
        "matrix_share": round(flops / our_seconds / rate, 2),
        "processor": processor(),
    }
    print(figures, file=sys.stderr, flush=True)
    return figures


def measure(name: str, data: Path, folder: Path) -> dict[str, Any]:
    work, results = Workload.of(CASES[name], data, folder), []
    for precision, variant in product(peer_precisions(), VARIANTS):
        results.append(against_variant(name, work, precision, variant))
        torch.compiler.reset()
        gc.collect()
    return min(results, key=lambda each: each["ratio"])


def main() -> None:
    options, results = case_arguments(__doc__, list(CASES)), []
    torch.set_num_threads(1)
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(name, options.data, Path(folder)))
    report(results, options.json)
    for each in [] if options.json else results:
        print("{case}: {matrix_share:.0%} of {matrix_gigaflops} GFLOP/s, {our_precision} on {processor}".format(**each))


if __name__ == "__main__":
    main()
