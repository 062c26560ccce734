"""What there is to train on, found without importing torch or Ray."""

import functools
import os
import subprocess
import sys
from typing import NamedTuple

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.settings import TrainSettings


class Workers(NamedTuple):
    number: int
    use_gpu: bool

    def __str__(self) -> str:
        return f"{self.number} {'GPU' if self.use_gpu else 'CPU'} worker{'' if self.number == 1 else 's'}"


def local_gpu_count() -> int:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return 0
    count = sum(line.startswith("GPU ") for line in listing.splitlines())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count = min(count, sum(device.strip() not in ("", "-1") for device in visible.split(",")))
    return count


@functools.cache
def usable_gpu_count() -> int:
    """Asks torch, in a process of its own: a CPU build or an old driver cannot use the GPUs that are there."""
    if not local_gpu_count():
        return 0
    probe = "import torch; torch.ones(1, device='cuda').sum().item(); print(torch.cuda.device_count())"
    answer = subprocess.run([sys.executable, "-P", "-c", probe], capture_output=True, text=True, check=False)
    if answer.returncode:
        warn(f"This machine has a GPU that torch cannot use: {answer.stderr.strip().rpartition(os.linesep)[2]}")
        return 0
    return int(answer.stdout.split()[-1])


def choose_workers(train: TrainSettings, gpus: int, where: str) -> Workers:
    """Refuses what Ray would wait for without end."""
    if train.device == "gpu" and not gpus:
        raise UserError(
            f"This recipe needs a GPU, and {where} has none. The recipes bert-tiny and demo run on a CPU; "
            "--until balance prepares the data without training."
        )
    if train.device == "cpu" or not gpus:
        return Workers(train.workers or 1, use_gpu=False)
    if train.workers and train.workers > gpus:
        raise UserError(f"{train.workers} workers need a GPU each, and {where} has {gpus}. Lower --workers.")
    return Workers(train.workers or gpus, use_gpu=True)
