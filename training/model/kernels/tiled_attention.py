"""Attention for a CPU, where torch has no fused kernel with dropout, with windows or for some of the queries only."""

from typing import Any

import torch
from torch import Tensor

from training.data.batch import Batch
from training.model.families.architecture import Heads
from training.model.kernels.attention import Attention
from training.model.kernels.dropout import draw_kept
from training.model.kernels.tiles import Tiling
from training.model.sizes import LONGEST_KEPT


class TiledAttention(Attention):
    """Works through the batch in stacks of tiles that fit the cache. It always computes in fp32."""

    name = "tiled"
    takes_wanted_queries = True

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self._tilings: dict[int | None, Tiling] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None) -> Tensor:
        if self._is_left_to_torch(dropout, window):
            return super().attend(query, key, value, dropout, window)
        if window not in self._tilings:
            self._tilings[window] = Tiling.of(self.batch.lengths, query.shape[1], window, None)
        return _attend((query, key, value), self._tilings[window], dropout)

    def at(self, wanted: Tensor, heads: Heads, dropout: float, window: int | None) -> Tensor:
        if not len(wanted):  # The result is empty, but every weight must still get a gradient.
            return heads[0] + heads[1][:0] + heads[2][:0]
        if self._is_left_to_torch(dropout, window):
            return self._sequence_by_sequence(wanted, heads)
        return _attend(heads, Tiling.of(self.batch.lengths, heads[0].shape[1], window, wanted.numpy()), dropout)

    def _is_left_to_torch(self, dropout: float, window: int | None) -> bool:
        return self.longest > LONGEST_KEPT and window is None and not dropout

    def _sequence_by_sequence(self, wanted: Tensor, heads: Heads) -> Tensor:
        (query, key, value), (tokens, order) = heads, wanted.sort(stable=True)
        counts, lengths = torch.searchsorted(tokens, self.batch.boundaries).diff().tolist(), self.batch.lengths
        outputs = []
        for own in zip(query[order].split(counts), key.split(lengths), value.split(lengths), strict=True):
            queries, keys, values = (each.transpose(0, 1)[None] for each in own)
            outputs.append(self.call_kernel(queries, keys, values, None, 0.0)[0].transpose(0, 1))
        return torch.cat(outputs)[order.argsort()]


def _attend(heads: Heads, tiling: Tiling, dropout: float) -> Tensor:
    output: Tensor = _AttendInTiles.apply(*heads, tiling, dropout, torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    return output


class _AttendInTiles(torch.autograd.Function):
    """Both scales, that of the scores and that of dropout, go into the products, where they cost nothing."""

    @staticmethod
    def forward(
        context: Any, query: Tensor, key: Tensor, value: Tensor, tiling: Tiling, dropout: float, learns: bool
    ) -> Tensor:
        queries, keys, values = tiling.queries.filled_from(query), *map(tiling.keys.filled_from, (key, value))
        outputs, score_scale, dropout_scale, saved = torch.empty_like(queries), query.shape[2] ** -0.5, 1.0, []
        by_stack = *map(tiling.by_query, (queries, outputs)), *map(tiling.by_key, (keys, values))
        for stack, own_queries, own_outputs, own_keys, own_values in zip(tiling.stacks, *by_stack, strict=True):
            weights = _product(own_queries, own_keys.mT, score_scale)
            if stack.mask is not None:
                weights.view(len(stack.mask), -1, stack.queries, stack.keys).add_(stack.mask)
            kept_weights = torch.softmax(weights, 2, out=weights)
            if dropout:
                is_kept, dropout_scale = draw_kept(weights, dropout)
                kept_weights = is_kept.mul_(weights)
            _product(kept_weights, own_values, dropout_scale, own_outputs)
            if learns:
                saved += [weights, kept_weights]
        context.save_for_backward(queries, keys, values, *saved)
        context.facts = tiling, score_scale, dropout_scale, query.shape, key.shape
        return tiling.queries.summed_into(outputs, query.shape).to(value.dtype)

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        tiling, score_scale, dropout_scale, query_shape, key_shape = context.facts
        queries, keys, values, *saved = context.saved_tensors
        grad_outputs = tiling.queries.filled_from(grad_output).index_fill_(0, tiling.queries.padding, 0)
        grad_queries, grad_keys, grad_values = map(torch.empty_like, (queries, keys, values))
        by_query = zip(*map(tiling.by_query, (queries, grad_queries, grad_outputs)), strict=True)
        by_key = zip(*map(tiling.by_key, (keys, grad_keys, values, grad_values)), strict=True)
        for weights, kept_weights, of_queries, of_keys in zip(saved[::2], saved[1::2], by_query, by_key, strict=True):
            own_queries, own_grad_queries, own_grad_outputs = of_queries
            own_keys, own_grad_keys, own_values, own_grad_values = of_keys
            _product(kept_weights.mT, own_grad_outputs, dropout_scale, own_grad_values)
            # These two lines go back through the product with the values, through dropout and through the softmax.
            grad_scores = _product(own_grad_outputs, own_values.mT, dropout_scale).mul_(kept_weights)
            grad_scores.addcmul_(weights, grad_scores.sum(2, keepdim=True), value=-1)
            _product(grad_scores, own_keys, score_scale, own_grad_queries)
            _product(grad_scores.mT, own_queries, score_scale, own_grad_keys)
        grad_key, grad_value = (tiling.keys.summed_into(slots, key_shape) for slots in (grad_keys, grad_values))
        return tiling.queries.summed_into(grad_queries, query_shape), grad_key, grad_value, None, None, None


def _product(left: Tensor, right: Tensor, scale: float, target: Tensor | None = None) -> Tensor:
    """Writes `scale * left @ right` into `target` or a new tensor. Autocast leaves an operation in place alone."""
    if target is None:
        target = left.new_empty(*left.shape[:2], right.shape[2])
    return target.baddbmm_(left, right, beta=0, alpha=scale)
