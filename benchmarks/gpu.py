"""Checks our numbers on one GPU, times us against transformers at its best, and says which speed-ups to keep.

    python benchmarks/gpu.py [--json] [--rehearse] [PART ...]

The parts are `numbers`, `peer` and `speedups`, and all run by default. Each figure is printed as soon as it is known.
It needs no Ray, Prefect or data.
`--rehearse` goes through the same steps with toy models and no compiler, on any device.

The peer has bf16, SDPA, `torch.compile`, fused AdamW, and its batches ready on the device. Ours loads and masks as it
goes. Rows are random tokens with the lengths of Wikipedia samples.
"""

import copy
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from common import argument_parser, report, result
from gpu_cases import (
    ROUNDS,
    STEPS_PER_ROUND,
    WARM_UP_STEPS,
    GpuCase,
    cases,
    forget_earlier_cases,
    note,
    ours_for,
    padded,
    rates_in_turn,
    tokens_per_second,
    toy_cases,
)
from gpu_numbers import check_numbers
from gpu_speedups import time_speedups
from torch import Tensor

from bert_core.events import listening
from bert_core.settings import TrainSettings
from training.data.batch import Step
from training.devices.capabilities import best_device, peak_flops, peak_memory, total_memory
from training.devices.precision import autocast
from training.engine.phase import Phase
from training.engine.step_runner import StepRunner
from training.model.costs import training_flops
from training.optim.optimizer import make_optimizer

PARTS = ["numbers", "peer", "speedups"]


def their_steps(model: Any, steps: list[list[dict[str, Tensor]]], runner: StepRunner, compiles: bool) -> Iterator[None]:
    device = runner.ranks.device
    optimizer = make_optimizer(model.to(device).train(), TrainSettings())
    forward = torch.compile(model) if compiles else model
    for micro_batches in steps:
        for inputs in micro_batches:
            with autocast(runner.precision, device):
                loss = forward(**inputs).loss
            (loss / len(micro_batches)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield None


def measure(name: str, case: GpuCase, train: TrainSettings, device: torch.device) -> dict[str, Any]:
    size, on_gpu, model = train.batch_size, device.type != "cpu", case.model()
    batches = case.batches(train)
    runner, load = ours_for(case, copy.deepcopy(model), train.model_copy(update={"mask_rate": case.mask_rate}), device)
    lengths = [load(rows).lengths for rows in batches]

    def load_step(number: int) -> Step:
        return load(batches[number])

    # On a device with half the memory, the peer's users halve its rows.
    each = case.peer_rows >> max(0, round(np.log2(80e9 / total_memory(device)))) if on_gpu else size
    ready = [
        [padded(load.batch(rows[at : at + each]).to(device), case.quantiles[-1]) for at in range(0, size, each)]
        for rows in batches
    ]
    steps = runner.steps(Phase(train, load_step)), their_steps(model, ready, runner, train.compile is not False)
    sides = [(int(own.sum()) for _, own in zip(side, lengths, strict=True)) for side in steps]
    tokens_per_second(sides[0], WARM_UP_STEPS, device)
    memory = peak_memory(device)
    tokens_per_second(sides[1], WARM_UP_STEPS, device)
    ours, theirs = rates_in_turn([*sides], train, device)

    peak, flops = peak_flops(device), training_flops(case.shape, lengths[0], case.mask_rate) / lengths[0].sum()
    extras = {"flops_utilisation": peak and round(float(ours * flops / peak), 3), "gigabytes": round(memory / 1e9, 1)}
    figures = result(name, "transformers", ours, theirs, "tokens/s") | extras
    note(str(figures))
    return figures


def main() -> None:
    parser = argument_parser(__doc__, reads_data=False)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("parts", nargs="*", metavar="PART", default=PARTS)
    options, device = parser.parse_args(), best_device()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if device.type == "cpu" and not options.rehearse:
        parser.error("there is no GPU that torch can use. --rehearse runs without one")
    train, chosen = TrainSettings(steps=WARM_UP_STEPS + ROUNDS * STEPS_PER_ROUND, batch_size=256), cases()
    if options.rehearse:
        train = TrainSettings(steps=WARM_UP_STEPS + STEPS_PER_ROUND, batch_size=1, compile=False)
        chosen = toy_cases()

    results = []
    with listening(note):  # A fallback to a slower path must show.
        for name in list(chosen)[:2] if "numbers" in options.parts else []:
            check_numbers(name, chosen[name], train, device)
        for name in chosen if "peer" in options.parts else []:
            forget_earlier_cases(device)
            try:
                results.append(measure(name, chosen[name], train, device))
            except RuntimeError:
                note(f"{name} failed: {traceback.format_exc()}")
        if "speedups" in options.parts:
            results += time_speedups(chosen["base-512"], train, device)
    report(results, options.json)


if __name__ == "__main__":
    main()
