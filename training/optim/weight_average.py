"""A running average of a model's weights, which scores as a model does whose learning rate has already decayed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

WINDOW_SHARE = 1 / 8
"""The average reaches back over about this share of the steps so far."""


class WeightAverage:
    """Keeps the average, and a copy of it at its best, in the optimiser's state. So every checkpoint holds both."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer

    @torch.no_grad()
    def update(self, step: int) -> None:
        if weights := self._trained():
            torch._foreach_lerp_(self._copies("average"), weights, min(1, 1 / (WINDOW_SHARE * step)))

    @contextmanager
    def in_model(self) -> Iterator[None]:
        """Gives the model the averaged weights for a while."""
        own = [weight.detach().clone() for weight in self._trained()]
        _copy(self._copies("average"), self._trained())
        try:
            yield
        finally:
            _copy(own, self._trained())

    def mark_as_best(self) -> None:
        _copy(self._copies("average"), self._copies("best"))

    def load_best(self) -> None:
        _copy(self._copies("best"), self._trained())

    def _trained(self) -> list[Tensor]:
        """Leaves out the weights that have had no step, since an optimiser sets up only a state that is empty."""
        weights = (weight for group in self._optimizer.param_groups for weight in group["params"])
        return [weight for weight in weights if self._optimizer.state.get(weight)]

    def _copies(self, name: str) -> list[Tensor]:
        states = [(weight, self._optimizer.state[weight]) for weight in self._trained()]
        for weight, state in states:
            if name not in state:
                state[name] = weight.detach().clone()
        return [state[name] for _, state in states]


@torch.no_grad()
def _copy(sources: list[Tensor], targets: list[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
