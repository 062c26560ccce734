"""The Muon optimiser, which updates the matrices of the encoder's layers and leaves all other weights to AdamW.

`torch.optim.Muon` always iterates in bf16, which most CPUs and older GPUs only emulate, and takes no sharded tensor.
"""

from collections.abc import Iterable, Iterator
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
STACK_SIZE = 1 << 22
"""Matrices are orthogonalised together up to this many numbers."""


class Muon(torch.optim.AdamW):
    """Takes Muon's step for the parameter groups marked `orthogonal`, and AdamW's for the others."""

    def __init__(self, groups: Iterable[dict[str, Any]], iteration_type: torch.dtype, **adamw: Any) -> None:
        super().__init__(groups, **adamw)
        self.iteration_type = iteration_type
        self._step_supports_amp_scaling = False  # Only the AdamW half would skip a step that overflowed.

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if group.get("orthogonal"):
                for weights in _stacks([weight for weight in group["params"] if weight.grad is not None]):
                    self._update(weights, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _update(self, weights: list[Tensor], rate: float, decay: float) -> None:
        updates = orthogonalized(torch.stack([self._nesterov(weight) for weight in weights]))
        for weight, update in zip(weights, updates.to(weights[0].dtype), strict=True):
            weight.mul_(1 - rate * decay)
            weight.add_(placed_like(update, weight), alpha=-rate * ADAM_UPDATE_SIZE * max(weight.shape) ** 0.5)
            weight.grad = None  # AdamW then passes over it.

    def _nesterov(self, weight: Tensor) -> Tensor:
        assert weight.grad is not None
        if not (state := self.state[weight]):
            state["exp_avg"] = torch.zeros_like(weight)
        nesterov = weight.grad.lerp(state["exp_avg"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
        return whole(nesterov).to(self.iteration_type)


def _stacks(weights: list[Tensor]) -> Iterator[list[Tensor]]:
    """Groups matrices of one shape, since one product for several small ones costs less than one for each."""
    for shape in dict.fromkeys(weight.shape for weight in weights):
        alike, count = [weight for weight in weights if weight.shape == shape], max(1, STACK_SIZE // shape.numel())
        yield from (alike[start : start + count] for start in range(0, len(alike), count))


def orthogonalized(matrices: Tensor) -> Tensor:
    """Brings the singular values of each matrix of a stack near 1 by Newton-Schulz iteration. The vectors stay."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    linear, cubic, quintic = COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
