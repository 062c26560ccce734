"""The LAMB optimiser, with the rules of NVIDIA's BERT recipes. It expects gradients that are already clipped."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from training.engine.sharded_tensors import local


class Lamb(torch.optim.Optimizer):
    """Scales Adam's update of each tensor by the tensor's norm over the update's. One with no decay is not scaled."""

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, betas: tuple[float, float], eps: float) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        assert closure is None
        for group in self.param_groups:
            if parameters := [weight for weight in group["params"] if weight.grad is not None]:
                weights, updates = list(map(local, parameters)), self._adam_updates(parameters, group)
                if group["weight_decay"]:
                    torch._foreach_add_(updates, weights, alpha=group["weight_decay"])
                    torch._foreach_mul_(updates, _trust_ratios(weights, updates, isinstance(parameters[0], DTensor)))
                torch._foreach_add_(weights, updates, alpha=-group["lr"])

    def _adam_updates(self, weights: list[Tensor], group: dict[str, Any]) -> list[Tensor]:
        """Returns Adam's updates. The state has AdamW's names, and stays on the device so that no step waits for it."""
        for weight in weights:
            if not self.state[weight]:
                moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                self.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}
        steps, means, squares = (
            [local(self.state[weight][name]) for weight in weights] for name in ("step", "exp_avg", "exp_avg_sq")
        )
        gradients = [local(weight.grad) for weight in weights if weight.grad is not None]
        first_beta, second_beta = group["betas"]
        torch._foreach_add_(steps, 1)
        torch._foreach_lerp_(means, gradients, 1 - first_beta)
        torch._foreach_mul_(squares, second_beta)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - second_beta)

        # In fp32, a plain 1 - 0.999 is wrong in its fifth digit.
        first_correction, second_correction = (
            (-torch.expm1(torch.stack(steps) * (math.log(beta) if beta else -math.inf))).unbind()
            for beta in group["betas"]
        )
        updates = list(torch._foreach_div(squares, second_correction))
        torch._foreach_sqrt_(updates)
        torch._foreach_add_(updates, group["eps"])
        torch._foreach_mul_(updates, first_correction)
        torch._foreach_reciprocal_(updates)
        torch._foreach_mul_(updates, means)
        return updates


def _trust_ratios(weights: list[Tensor], updates: list[Tensor], is_sharded: bool) -> tuple[Tensor, ...]:
    norms = torch.stack(torch._foreach_norm([*weights, *updates]))
    if is_sharded:  # One reduction turns the norms of this rank's parts into those of the whole tensors.
        torch.distributed.all_reduce(norms.square_())
        norms.sqrt_()
    weight_norms, update_norms = norms.chunk(2)
    return torch.where((weight_norms > 0) & (update_norms > 0), weight_norms / update_norms, 1.0).unbind()
