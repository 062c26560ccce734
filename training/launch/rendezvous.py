"""Makes the workers' default process group.

Wherever they share a disk, they meet in a file that only this user can open, because PyTorch's usual TCP store
listens on every interface and asks for no password.
"""

from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from bert_core.hardware.devices import ACCELERATORS
from bert_core.settings import TrainSettings

TIMEOUT_MARGIN_MINUTES = 5
"""The ranks wait this much longer than the flow does for stalled training, since the flow's message is clearer."""


def meet_in_file(file: Path, rank: int, size: int, device_kind: str, train: TrainSettings) -> None:
    """Every rank must name the same file, and no earlier group may have used it."""
    store = dist.FileStore(str(file), size)  # type: ignore[attr-defined]
    store.set_timeout(timeout := _timeout(train))  # NCCL goes back to the store at its first collective
    dist.init_process_group(_backend(device_kind), store=store, rank=rank, world_size=size, timeout=timeout)


def meet_on_network(device_kind: str, train: TrainSettings) -> None:
    """Uses the TCP store that the variables MASTER_ADDR and MASTER_PORT name."""
    dist.init_process_group(_backend(device_kind), timeout=_timeout(train))


def _timeout(train: TrainSettings) -> timedelta:
    """Returns how long a rank waits for the others, for example while the first uploads a checkpoint."""
    return timedelta(minutes=train.stall_minutes + TIMEOUT_MARGIN_MINUTES)


def _backend(device_kind: str) -> str:
    return ACCELERATORS[device_kind].backend if device_kind in ACCELERATORS else "gloo"
