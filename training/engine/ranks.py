"""This process's place among the workers."""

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
        """From the process group that the launcher made, if it made one. `device` becomes the current one."""
        if device.type in ACCELERATORS and device.index is not None:
            torch.accelerator.set_device_index(device)
        return cls(device, dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls(device)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def from_first(self, number: int) -> int:
        """The first rank's `number`, on every rank."""
        return int(self.sum(torch.tensor([number if self.is_first else 0], device=self.device)).item())
