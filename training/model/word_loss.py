"""The decoder and its loss for a CPU, a few rows at a time.

All logits at once take tens of megabytes, four times over, and fresh memory costs a CPU nearly as much as the softmax.
"""

from typing import Any

import torch
from torch import Tensor

from training.batch import IGNORED

LOGITS_AT_ONCE = 6_000_000


class WordLoss(torch.autograd.Function):
    """The summed cross-entropy of `hidden @ weight.T + bias`. The gradients are made while the logits are at hand."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
        loss = hidden.new_zeros(())
        of_hidden, of_weight, of_bias = (torch.zeros_like(tensor) for tensor in (hidden, weight, bias))
        real = (labels != IGNORED).nonzero()[:, 0]
        parts = real.tensor_split(1 + len(real) * len(weight) // LOGITS_AT_ONCE)
        buffer = hidden.new_empty(len(parts[0]), len(weight))
        for rows in parts:
            states, targets = hidden[rows], (torch.arange(len(rows)), labels[rows])
            scores = torch.addmm(bias, states, weight.T, out=buffer[: len(rows)])
            loss -= torch.log_softmax(scores, 1, out=scores)[targets].sum()
            scores.exp_()[targets] -= 1
            of_hidden[rows] = scores @ weight
            of_weight.addmm_(scores.T, states)
            of_bias += scores.sum(0)
        context.gradients = of_hidden, of_weight, of_bias
        return loss

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients, context.gradients = context.gradients, None  # with no other owner, autograd need not copy them
        return *(gradient.mul_(scale) for gradient in gradients), None
