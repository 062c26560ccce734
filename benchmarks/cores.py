"""Times our training step on one core, on two, and on two while another process keeps one of them busy.

    python benchmarks/cores.py --data DIR [--json] [CASE ...]

The cases and DIR are those of `train_step.py`, and the default is `base-128`. The three ways take a step each in turn.
A neighbour that got half of its core would leave three quarters of the speed on two, and one that gets all of it the
speed of one core.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import torch
from common import case_arguments, in_turn, processor, report, result
from step_cases import CASES, WARM_UP_STEPS, Workload

ROUNDS = 3


def hold_to(cores: list[int]) -> None:
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, cores)
    torch.set_num_threads(len(cores))


def measure(name: str, data: Path, folder: Path, cores: list[int]) -> list[dict[str, Any]]:
    steps, _ = Workload.of(CASES[name]._replace(steps=3 * ROUNDS), data, folder).our_steps()

    def tokens_per_second(own_cores: list[int]) -> float:
        hold_to(own_cores)
        started = time.perf_counter()
        return float(next(steps).lengths.sum() / (time.perf_counter() - started))

    def beside_a_neighbour() -> float:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                os.sched_setaffinity(neighbour.pid, cores[:1])
                return tokens_per_second(cores)
            finally:
                neighbour.kill()

    for _ in range(WARM_UP_STEPS):
        tokens_per_second(cores)
    ways = lambda: tokens_per_second(cores[:1]), lambda: tokens_per_second(cores), beside_a_neighbour
    one, two, shared = in_turn(ROUNDS, *ways)
    results = [
        result(f"{name} on two cores", "one core", two, one, "tokens/s"),
        result(f"{name} beside a busy neighbour", "two free cores", shared, two, "tokens/s"),
        result(f"{name} beside a busy neighbour", "one free core", shared, one, "tokens/s"),
    ]
    return [each | {"processor": processor()} for each in results]


def main() -> None:
    options, cores, results = case_arguments(__doc__, list(CASES), ["base-128"]), sorted(os.sched_getaffinity(0)), []
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            results += measure(name, options.data, Path(folder), cores[:2])
    report(results, options.json)


if __name__ == "__main__":
    main()
