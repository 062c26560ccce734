"""How the workers find each other: in a file that only this user can open.

PyTorch's usual TCP store listens on every interface and asks for no password.
"""

from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from bert_core.hardware.devices import ACCELERATORS
from bert_core.settings import TrainSettings

TIMEOUT_MARGIN_MINUTES = 5
"""The flow's own watch on stalled training has the clearer message, so it gets to speak first."""


def group_timeout(train: TrainSettings) -> timedelta:
    """How long a rank waits for the others, such as for the first while that moves a checkpoint."""
    return timedelta(minutes=train.stall_minutes + TIMEOUT_MARGIN_MINUTES)


def backend_of(device_kind: str) -> str:
    return ACCELERATORS[device_kind].backend if device_kind in ACCELERATORS else "gloo"


def meet_in_file(file: Path, rank: int, size: int, device_kind: str, train: TrainSettings) -> None:
    """Makes the default process group. Every rank names the same file, which no earlier group has used."""
    store = dist.FileStore(str(file), size)  # type: ignore[attr-defined]
    store.set_timeout(timeout := group_timeout(train))  # NCCL goes back to the store at its first collective
    dist.init_process_group(backend_of(device_kind), store=store, rank=rank, world_size=size, timeout=timeout)
