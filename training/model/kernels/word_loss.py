"""Computes the masked-LM decoder and its loss on a CPU, a few hundred rows at a time.

All logits at once would take up to hundreds of megabytes. Their softmax and both gradients would each take as much
again, and none of it would stay in the cache.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from training.data.batch import IGNORED, MASK_COUNT_MULTIPLE
from training.model.kernels.onednn import onednn_linear, onednn_weight_gradients

LOGIT_BYTES_AT_ONCE = 48_000_000
SOFTMAX_BYTES_AT_ONCE = 8_000_000


class WordLoss(torch.autograd.Function):
    """Sums the cross-entropy of `hidden @ weight.T + bias`, and makes the gradients while the logits are at hand.

    The products are in `number_type`. The softmax, and the sums over the parts, are always in fp32.
    """

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        labels: Tensor,
        number_type: torch.dtype,
        on_onednn: bool,
    ) -> Tensor:
        loss = weight.new_zeros(())
        grad_hidden, grad_weight, grad_bias = (torch.zeros_like(tensor) for tensor in (hidden, weight, bias))
        weight, bias = weight.to(number_type), bias.to(number_type)
        product = onednn_linear if on_onednn else linear
        for rows in _parts(len(labels), len(weight) * number_type.itemsize):
            states = hidden[rows].to(number_type)
            scores = product(states, weight, bias)
            loss += _turn_into_gradient(scores, labels[rows], grad_bias)
            grad_hidden[rows] = product(scores, weight.T)
            if on_onednn:
                grad_weight += onednn_weight_gradients(scores, states, weight)[0]
            elif number_type == grad_weight.dtype:
                grad_weight.addmm_(scores.T, states)
            else:
                _add_in_blocks(grad_weight, scores.T @ states)
        context.gradients = grad_hidden, grad_weight, grad_bias
        return loss

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        # Our reference is dropped, so that autograd can keep these tensors without copying them.
        gradients, context.gradients = context.gradients, None
        return *(gradient.mul_(scale) for gradient in gradients), None, None, None


def _parts(rows: int, row_bytes: int) -> list[slice]:
    """Cuts the rows into nearly equal parts of round sizes, so that oneDNN meets few shapes."""
    count = 1 + rows * row_bytes // LOGIT_BYTES_AT_ONCE
    size = MASK_COUNT_MULTIPLE * max(1, -(-rows // (count * MASK_COUNT_MULTIPLE)))
    return [slice(start, start + size) for start in range(0, rows, size)]


def _turn_into_gradient(scores: Tensor, labels: Tensor, grad_bias: Tensor) -> Tensor:
    """Overwrites the logits with their gradient, adds that to the bias's, and returns the summed loss."""
    loss, size = grad_bias.new_zeros(()), _block_rows(scores)
    for block, words in zip(scores.split(size), labels.split(size), strict=True):
        is_target, exact = words != IGNORED, block.float()
        targets = is_target.nonzero()[:, 0], words[is_target]
        loss -= torch.log_softmax(exact, 1, out=exact)[targets].sum()
        exact.exp_()[targets] -= 1
        exact.index_fill_(0, (~is_target).nonzero()[:, 0], 0)
        grad_bias += exact.sum(0)
        block.copy_(exact)  # In fp32 the two are one tensor, and nothing is copied.
    return loss


def _add_in_blocks(total: Tensor, addend: Tensor) -> None:
    """Adds a 16-bit matrix to an fp32 one in blocks, because converting it whole would not fit the cache."""
    size = _block_rows(total)
    for block, added in zip(total.split(size), addend.split(size), strict=True):
        block += added


def _block_rows(matrix: Tensor) -> int:
    """Returns how many rows in fp32 stay in the cache, but at least one for each thread."""
    return max(torch.get_num_threads(), SOFTMAX_BYTES_AT_ONCE // (4 * matrix.shape[1]))
