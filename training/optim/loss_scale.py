"""Scales the loss for fp16, starting from a scale that fits the size of the batch."""

import math
from typing import Any

import torch
from torch import Tensor

LOWEST_FIRST_SCALE = 2.0**16
SCALE_PER_TARGET = 16
"""This keeps the gradient of an unlikely word's logit, about 1 / vocabulary size, within fp16's normal numbers."""


class LossScaler(torch.GradScaler):
    """The loss is a mean over all targets of the global batch, so a fixed first scale underflows in a huge batch."""

    has_scale = False

    def start_from(self, targets: Tensor, ranks: int) -> None:
        """Sets the first scale, unless an earlier step or a checkpoint has. Only then does it wait for the device."""
        if self.is_enabled() and not self.has_scale:
            fitting = 2.0 ** math.ceil(math.log2(SCALE_PER_TARGET * targets.max().item() / ranks))
            self.load_state_dict(super().state_dict() | {"scale": max(LOWEST_FIRST_SCALE, fitting)})

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() if self.has_scale else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.has_scale = True
