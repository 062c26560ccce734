"""The Muon optimiser, which updates the matrices of the encoder's layers and leaves all other weights to AdamW.

`torch.optim.Muon` always iterates in bf16, which most CPUs and older GPUs only emulate, and takes no sharded tensor.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from training.engine.sharded_tensors import placed_like, whole

MOMENTUM = 0.95
ITERATIONS = 5
COEFFICIENTS = (3.4445, -4.7750, 2.0315)
"""Keller Jordan's coefficients bring small singular values near 1 quickly, although they do not converge."""
ADAM_UPDATE_SIZE = 0.2
"""This is the usual root mean square of an AdamW update. Matching it lets one learning rate serve both."""


class Muon(torch.optim.AdamW):
    """Takes Muon's step for the parameter groups marked `orthogonal`, and AdamW's for the others."""

    def __init__(self, groups: Iterable[dict[str, Any]], iteration_type: torch.dtype, **adamw: Any) -> None:
        super().__init__(groups, **adamw)
        self.iteration_type = iteration_type
        self._step_supports_amp_scaling = False  # Only the AdamW half would skip a step that overflowed.

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if group.get("orthogonal") else []:
                if weight.grad is not None:
                    self._update(weight, group["lr"], group["weight_decay"])
                    weight.grad = None  # AdamW then passes over it.
        return super().step(closure)

    def _update(self, weight: Tensor, rate: float, decay: float) -> None:
        assert weight.grad is not None
        if not (state := self.state[weight]):
            state["exp_avg"] = torch.zeros_like(weight)
        nesterov = weight.grad.lerp(state["exp_avg"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
        update = orthogonalized(whole(nesterov).to(self.iteration_type)).to(weight.dtype)
        weight.mul_(1 - rate * decay)
        weight.add_(placed_like(update, weight), alpha=-rate * ADAM_UPDATE_SIZE * max(weight.shape) ** 0.5)


def orthogonalized(matrix: Tensor) -> Tensor:
    """Brings a matrix's singular values near 1 by Newton-Schulz iteration, and keeps its singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    linear, cubic, quintic = COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
