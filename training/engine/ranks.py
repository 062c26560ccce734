"""Knows this process's rank among the workers, and does the few collective calls that training needs."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.distributed as dist
from torch import Tensor

from bert_core.hardware.devices import ACCELERATORS


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls, device: torch.device) -> Self:
        """Reads the launcher's process group, if there is one, and makes `device` the current device."""
        if device.type in ACCELERATORS and device.index is not None:
            torch.accelerator.set_device_index(device)
        return cls(device, dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls(device)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        """Adds up the tensor over all ranks, in place."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def from_first(self, number: int) -> int:
        """Returns the first rank's `number` on every rank."""
        return int(self.sum(torch.tensor([number if self.is_first else 0], device=self.device)).item())

    def wait_for_all(self) -> None:
        self.from_first(0)
