"""Computes the masked-LM decoder, its loss and their gradients on a CPU, in blocks of words that fit the cache.

Done plainly, the logits, their softmax and both their gradients would each take up to gigabytes, and each would go
out to memory and back. Here the logits are stored once, and their number is bounded whatever the vocabulary's size.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from training.data.batch import IGNORED, MASK_COUNT_MULTIPLE

Product = Callable[[Tensor, Tensor], Tensor]

MOST_LOGITS = 80_000_000
"""The masked tokens are taken in parts that have at most this many logits."""
LOGITS_PER_BLOCK = 1 << 19
WORD_MULTIPLE = 256
"""A block has a multiple of this many words, which keeps the number of shapes small."""
LOG2_E = math.log2(math.e)
"""The logits are computed in base 2, since `exp2` takes about half the time of `exp`."""


class WordLoss(torch.autograd.Function):
    """Sums the cross-entropy of `hidden @ weight.T + bias`, and makes the gradients while the logits are at hand.

    `product` multiplies matrices of `number_type`. The softmax and all sums are in fp32.
    """

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        labels: Tensor,
        number_type: torch.dtype,
        product: Product,
    ) -> Tensor:
        tokens, spare = len(labels), -len(labels) % MASK_COUNT_MULTIPLE  # Products are faster on such a multiple.
        hidden, labels = pad(hidden, (0, 0, 0, spare)), pad(labels, (0, spare), value=IGNORED)
        loss, grad_hidden, grad_bias = weight.new_zeros(()), torch.zeros_like(hidden), torch.zeros_like(bias)
        grad_weight = torch.empty_like(weight) if len(labels) else torch.zeros_like(weight)
        weight = weight.to(number_type)
        for rows in row_parts(len(labels), len(weight)):
            softmax = _Softmax(hidden[rows], weight, bias, labels[rows], product)
            loss += softmax.loss
            grad_hidden[rows] = softmax.gradients(grad_weight, grad_bias, overwrites=rows.start == 0)
        context.gradients = grad_hidden[:tokens], grad_weight, grad_bias
        return loss

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        # Our reference is dropped, so that autograd can keep these tensors without copying them.
        gradients, context.gradients = context.gradients, None
        return *(gradient.mul_(scale) for gradient in gradients), None, None, None


def row_parts(rows: int, vocabulary: int) -> list[slice]:
    """Cuts the masked tokens into nearly equal parts of round sizes, so that oneDNN meets few shapes."""
    count = 1 + rows * vocabulary // MOST_LOGITS
    size = MASK_COUNT_MULTIPLE * max(1, -(-rows // (count * MASK_COUNT_MULTIPLE)))
    return [slice(start, start + size) for start in range(0, rows, size)]


class _Softmax:
    """The softmax of some masked tokens. A block has a row for each of its words, and a column for each token.

    Each block's logits are exponentiated against the block's own peak, since the overall one is not yet known. The
    factor that turns them into probabilities follows when all blocks are done.
    """

    def __init__(self, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, product: Product) -> None:
        self.states, self.product = hidden.to(weight.dtype), product
        self.block_words = WORD_MULTIPLE * max(1, LOGITS_PER_BLOCK // (len(labels) * WORD_MULTIPLE))
        self.weights = weight.split(self.block_words)
        self.targets = _targets_by_block(labels, self.block_words, len(self.weights))
        self.powers, peaks, sums, target_logits = [], [], [], []
        states, biases = (hidden.float() * LOG2_E).to(weight.dtype), (bias * LOG2_E).split(self.block_words)
        for own_weight, own_bias, targets in zip(self.weights, biases, self.targets, strict=True):
            logits = product(own_weight, states.T).float().add_(own_bias[:, None])
            target_logits.append(logits[targets])
            peaks.append(logits.amax(0))
            sums.append(logits.sub_(peaks[-1]).exp2_().sum(0))
            self.powers.append(logits.to(weight.dtype))
        peak = torch.stack(peaks).amax(0)
        factors, has_label = (torch.stack(peaks) - peak).exp2(), labels != IGNORED
        total = (factors * torch.stack(sums)).sum(0)
        self.factors = factors * has_label / total
        tokens = torch.cat([own_tokens for _, own_tokens in self.targets])
        self.loss = (peak[tokens] - torch.cat(target_logits) + total[tokens].log2()).sum() / LOG2_E

    def gradients(self, grad_weight: Tensor, grad_bias: Tensor, *, overwrites: bool) -> Tensor:
        """Adds to the decoder's gradients, and returns that of the hidden states. This uses up the blocks."""
        grad_hidden = torch.zeros(self.states.shape)
        totals = zip(grad_weight.split(self.block_words), grad_bias.split(self.block_words), strict=True)
        for weight, factors, targets, (own_grad_weight, own_grad_bias) in zip(
            self.weights, self.factors, self.targets, totals, strict=True
        ):
            grad_logits = self.powers.pop(0).float().mul_(factors)
            grad_logits[targets] -= 1
            own_grad_bias += grad_logits.sum(1)
            grad_logits = grad_logits.to(weight.dtype)
            grad_hidden += self.product(grad_logits.T, weight)
            store = own_grad_weight.copy_ if overwrites else own_grad_weight.add_
            store(self.product(grad_logits, self.states))
        return grad_hidden


def _targets_by_block(labels: Tensor, block_words: int, blocks: int) -> list[tuple[Tensor, Tensor]]:
    """Returns, for each block, the rows and the columns at which the right words stand."""
    words, tokens = labels.sort(stable=True)
    cuts = torch.searchsorted(words, torch.arange(blocks) * block_words).tolist()
    # What lies before the first cut has no label.
    return list(zip((words % block_words).tensor_split(cuts), tokens.tensor_split(cuts), strict=True))[1:]
