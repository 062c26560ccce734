"""This process's place among the workers, and what its device allows."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls, device: torch.device) -> Self:
        """From the process group that the launcher made, if it made one."""
        return cls(device, dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls(device)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def uses_bf16(self) -> bool:
        return self.device.type == "cuda" and torch.cuda.get_device_capability(self.device) >= (8, 0)

    @property
    def default_micro_batch_tokens(self) -> int:
        """BERT-base keeps about 0.5 MB of activations for a token; this fills under half of a GPU with them."""
        if self.device.type != "cuda":
            return 4096
        return int(torch.cuda.get_device_properties(self.device).total_memory >> 30) * (768 if self.uses_bf16 else 384)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.uses_bf16)

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def from_first(self, value: Any) -> Any:
        """The first rank's `value`, on every rank."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, device=self.device)
        return box[0]
