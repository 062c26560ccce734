"""Adversarial training by the fast gradient method (Miyato and others, 2017), which keeps a model from overfitting."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from training.data.batch import Step
from training.engine.step_runner import StepRunner

SHIFT = 0.3
"""All word embeddings of a row together are shifted by this share of one embedding's length."""


class AdversarialRunner(StepRunner):
    """Runs each batch twice: as it is, and with its word embeddings shifted the way that raises its loss most."""

    def accumulate(self, step: Step) -> Tensor:
        """Adds up the gradients of both passes, and returns the losses of the first."""
        words: nn.Module = self.model.get_submodule("model").get_input_embeddings()  # type: ignore[operator]
        embedded: list[Tensor] = []

        def keep(_: nn.Module, __: Any, output: Tensor) -> None:
            output.retain_grad()
            embedded.append(output)

        with words.register_forward_hook(keep):
            losses = super().accumulate(step)
        shifts = (worst_shift(each, batch.lengths) for each, batch in zip(embedded, step.micro_batches, strict=True))
        with words.register_forward_hook(lambda _, __, output: output + next(shifts)):
            super().accumulate(step)
        return losses


@torch.no_grad()
def worst_shift(embedded: Tensor, lengths: list[int]) -> Tensor:
    """Returns the gradient of concatenated rows' embeddings, with each row's part scaled to the same length."""
    assert embedded.grad is not None
    gradient = embedded.grad.flatten(0, -2)
    rows = gradient.split([*lengths, len(gradient) - sum(lengths)])  # The last part is any filler.
    directions = torch.cat([normalize(row.flatten(), dim=0) for row in rows]).view_as(embedded)
    shift: Tensor = SHIFT * embedded.norm(dim=-1).mean() * directions
    return shift
