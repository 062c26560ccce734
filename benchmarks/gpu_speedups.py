"""Times each speed-up on and off, in pre-training and in fine-tuning, and says which ones this device should use.

Both sides of a trial have the other default speed-ups. The model is BERT-base with its published dropout.
"""

import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, get_args
from unittest.mock import patch

import numpy as np
import torch
import transformers
from common import in_turn, result
from gpu_cases import (
    ROUNDS,
    WARM_UP_STEPS,
    GpuCase,
    forget_earlier_cases,
    note,
    ours_for,
    rates_in_turn,
    tokens_per_second,
)

from bert_core.events import Notice, listening
from bert_core.settings import Speedup, TrainSettings
from corpus.labelled.task import Example, Task
from corpus.shards import write_samples
from training.data import loader
from training.data.batch import Capacity
from training.devices.speedups import DEFAULT_SPEEDUPS
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.objectives.classes import Classification

Workload = Callable[[GpuCase, TrainSettings, torch.device], Iterator[int]]

NOISE = 0.02
"""A ratio that is nearer to 1 than this counts as no change."""
TASK_ROWS, LOADER_RANKS, LOADER_BATCH_SIZE, LOADER_STEPS = 512, 64, 8192, 2


def pretraining(batch_size: int, case: GpuCase, train: TrainSettings, device: torch.device) -> Iterator[int]:
    train = train.model_copy(update={"batch_size": min(batch_size, train.batch_size)})
    runner, load = ours_for(case, case.model(attention_probs_dropout_prob=0.1), train, device)
    batches = case.batches(train)
    return (int(step.lengths.sum()) for step in runner.steps(Phase(train, lambda number: load(batches[number]))))


def fine_tuning(mean_length: int, case: GpuCase, train: TrainSettings, device: torch.device) -> Iterator[int]:
    """Fine-tunes in batches of 32. The run is planned as a long one, so that it is compiled if that is allowed."""
    draw, tokens = np.random.default_rng(0), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
    lengths = draw.normal(mean_length, mean_length / 4, TASK_ROWS).clip(4, 500).astype(int)
    rows = [Example(" ".join(draw.choice(tokens[5:], length)), None, int(length % 2)) for length in lengths]
    train = train.model_copy(update={"batch_size": min(32, train.batch_size), "steps": 10**6})
    with tempfile.TemporaryDirectory() as folder:
        case.model(attention_probs_dropout_prob=0.1).save_pretrained(folder)
        transformers.BertTokenizer({token: at for at, token in enumerate(tokens)}).save_pretrained(folder)
        objective = Classification(Path(folder), Task(name="made", train=rows, dev=rows[:1]), Ranks(device), train)
    return (int(step.lengths.sum()) for step in objective.runner.steps(objective.phases[0]))


WORKLOADS: dict[str, Workload] = {
    "pre-training": partial(pretraining, 128),
    "pre-training on a rank of 8": partial(pretraining, 32),
    "fine-tuning on short rows": partial(fine_tuning, 53),
    "fine-tuning on long rows": partial(fine_tuning, 350),
}
TRIALS: list[tuple[Speedup, str]] = [
    ("large-micro-batches", "fine-tuning on long rows"),
    ("compiled-fine-tuning", "fine-tuning on long rows"),
    ("attention-dropout", "pre-training"),
    ("attention-dropout", "fine-tuning on short rows"),
    ("cuda-graphs", "pre-training on a rank of 8"),
    ("cuda-graphs", "fine-tuning on short rows"),
    ("joined-layers", "pre-training"),
    ("fused-projections", "pre-training"),
    ("fused-projections", "fine-tuning on short rows"),
    ("less-filler", "pre-training"),
]


def time_speedups(case: GpuCase, train: TrainSettings, device: torch.device) -> list[dict[str, Any]]:
    results = []
    for speedup, workload in TRIALS:
        forget_earlier_cases(device)
        try:
            results.append(trial(speedup, workload, case, train, device))
            note(results[-1])
        except RuntimeError:
            note(f"{speedup} failed in {workload}: {traceback.format_exc()}")
    results.append(time_loader(case))
    note(results[-1])
    note(f"On this device, use --set 'train.speedups=[{','.join(worth_keeping(results))}]'")
    return results


def trial(speedup: Speedup, workload: str, case: GpuCase, train: TrainSettings, device: torch.device) -> dict[str, Any]:
    sides = []
    events: list[object] = []
    with listening(events.append):
        for speedups in (DEFAULT_SPEEDUPS | {speedup}, DEFAULT_SPEEDUPS - {speedup}):
            sides.append(WORKLOADS[workload](case, train.model_copy(update={"speedups": list(speedups)}), device))
            tokens_per_second(sides[-1], WARM_UP_STEPS, device)
        on, off = rates_in_turn(sides, train, device)
    fell_back = any(isinstance(event, Notice) and event.warning for event in events)
    figures = result(f"{speedup} in {workload}", "the same without it", on, off, "tokens/s")
    return figures | {"speedup": speedup, "fell_back": fell_back}


def time_loader(case: GpuCase) -> dict[str, Any]:
    """Times one rank's loader in a large run. Its rate, in tokens of the global batch, limits that of the run.

    With the speed-up off, the rank decodes on one thread and copies every row. It has no setting, as it cannot lose.
    """
    masker = case.loader(torch.device("cpu"), Capacity(1)).masker
    load = loader.MaskedSteps(masker, Ranks(torch.device("cpu"), 0, LOADER_RANKS), Capacity(65536))

    def rate(shard: Path, is_on: bool) -> float:
        stream, started = loader.SampleStream([shard], 0), time.perf_counter()
        with patch.object(loader, "DECODING_THREADS", loader.DECODING_THREADS if is_on else 1):
            read = stream.select if is_on else stream.take
            steps = [load(read(number * LOADER_BATCH_SIZE, LOADER_BATCH_SIZE)) for number in range(LOADER_STEPS)]
        return float(sum(step.lengths.sum() for step in steps) / (time.perf_counter() - started))

    with tempfile.TemporaryDirectory() as folder:
        shard = Path(folder) / "shard"
        write_samples(case.rows(LOADER_STEPS * LOADER_BATCH_SIZE).drop_columns(loader.MASK_SEED), shard)
        on, off = in_turn(ROUNDS, partial(rate, shard, True), partial(rate, shard, False))
    figures = result(f"own-rows on a rank of {LOADER_RANKS}", "the same without it", on, off, "tokens/s")
    return figures | {"speedup": "own-rows", "fell_back": False}


def worth_keeping(results: list[dict[str, Any]]) -> list[str]:
    """Keeps what gains in some trial and loses in none. Of the two that exclude each other, the better one stays."""
    gains = {}
    for speedup in get_args(Speedup):
        ratios = [0 if each["fell_back"] else each["ratio"] for each in results if each["speedup"] == speedup]
        if ratios and max(ratios) > 1 + NOISE and min(ratios) >= 1 - NOISE:
            gains[speedup] = max(ratios)
    if {"cuda-graphs", "less-filler"} <= gains.keys():
        del gains[min("cuda-graphs", "less-filler", key=gains.__getitem__)]
    return list(gains)
