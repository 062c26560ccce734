"""Attention within each sequence of a concatenated batch, in several ways that give the same result.

Each takes and returns tensors of the shape (tokens, heads, head size). A token attends to `window` tokens on each side,
or to its whole sequence if `window` is None.
"""

from contextlib import nullcontext
from itertools import groupby

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from training.data.batch import Batch
from training.model.families.architecture import Heads

flash_attention = torch.ops.aten._flash_attention_forward


class Attention:
    """Makes one SDPA call for each run of equally long sequences. The other kinds are held against this one."""

    name = "per-length"
    takes_wanted_queries = False
    """If this is true, `at` is given the queries of the wanted tokens only, and so the others need not be made."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.longest = max(batch.lengths)
        self.runs = [(length, len(list(run))) for length, run in groupby(batch.lengths)]
        self._masks: dict[int | None, list[Tensor | None]] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None) -> Tensor:
        if window is not None and window >= self.longest - 1:
            window = None
        return self.attend(query, key, value, dropout, window)

    def at(self, wanted: Tensor, heads: Heads, dropout: float, window: int | None) -> Tensor:
        """Returns the result at the positions `wanted` only."""
        return self(*heads, dropout, window).index_select(0, wanted)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None) -> Tensor:
        if window not in self._masks:
            self._masks[window] = self.masks(window)
        sizes = [length * count for length, count in self.runs]
        outputs = []
        for (length, count), mask, *inputs in zip(
            self.runs, self._masks[window], query.split(sizes), key.split(sizes), value.split(sizes), strict=True
        ):
            queries, keys, values = (tensor.unflatten(0, (count, length)).transpose(1, 2) for tensor in inputs)
            output = self.call_kernel(queries, keys, values, mask, dropout)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs)

    def call_kernel(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
        """A CPU always attends in fp32. In 16 bits the backward pass is slow, and each length builds new kernels."""
        if not queries.is_cpu:
            return scaled_dot_product_attention(queries, keys, values, mask, dropout)
        with torch.autocast("cpu", enabled=False):
            output = scaled_dot_product_attention(queries.float(), keys.float(), values.float(), mask, dropout)
        return output.to(values.dtype)

    def masks(self, window: int | None) -> list[Tensor | None]:
        """Returns, for each run, the mask of the keys that each query attends to."""
        if window is None:
            return [None] * len(self.runs)
        positions = torch.arange(self.longest, device=self.batch.boundaries.device)
        in_window = (positions[:, None] - positions).abs() <= window
        return [in_window[:length, :length] for length, _ in self.runs]


class BucketedAttention(Attention):
    """Pads sequences to a few lengths, because a GPU pays more for each call than for a little padding."""

    name = "bucketed"
    bucket = 64

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        widths = (-(-length // self.bucket) * self.bucket for length in batch.lengths)
        self.runs = [(width, len(list(run))) for width, run in groupby(widths)]
        starts, lengths = batch.boundaries[:-1].long(), batch.boundaries.diff().long()
        padded = (lengths + self.bucket - 1) // self.bucket * self.bucket
        padded_starts = padded.cumsum(0) - padded

        def numbered(counts: Tensor, total: int) -> tuple[Tensor, Tensor]:
            """Returns each slot's sequence and its own index. Passing `total` avoids waiting for the device."""
            return torch.repeat_interleave(counts, output_size=total), torch.arange(total, device=counts.device)

        rows, slots = numbered(padded, sum(width * count for width, count in self.runs))
        self._tokens_of_slots = starts[rows] + torch.minimum(slots - padded_starts[rows], lengths[rows] - 1)
        rows, tokens = numbered(lengths, len(batch.input_ids))
        self._slots_of_tokens = padded_starts[rows] + tokens - starts[rows]
        self._lengths = lengths.split([count for _, count in self.runs])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None) -> Tensor:
        query, key, value = (tensor.index_select(0, self._tokens_of_slots) for tensor in (query, key, value))
        # cuDNN would build a plan for each new shape, and nearly every batch has one.
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]) if query.is_cuda else nullcontext():
            return super().attend(query, key, value, dropout, window).index_select(0, self._slots_of_tokens)

    def masks(self, window: int | None) -> list[Tensor | None]:
        masks: list[Tensor | None] = []
        for (width, _), lengths in zip(self.runs, self._lengths, strict=True):
            keys, last = torch.arange(width, device=lengths.device), lengths.view(-1, 1, 1, 1) - 1
            queries = torch.minimum(keys[:, None], last)  # A padding query that saw no key would give NaN.
            masks.append(keys <= last if window is None else (keys <= last) & ((queries - keys).abs() <= window))
        return masks


class VariableLengthAttention(Attention):
    """Runs the whole batch in one kernel. It needs an A100 or newer, 16-bit numbers and no dropout."""

    name = "variable-length"

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None) -> Tensor:
        assert not dropout
        starts, sides = self.batch.boundaries, (-1, -1) if window is None else (window, window)
        output = varlen_attn(query, key, value, starts, starts, self.longest, self.longest, window_size=sides)
        assert isinstance(output, Tensor)
        return output


class VariableLengthDropoutAttention(VariableLengthAttention):
    """Calls the same kernel through a private operator of torch, because the public one offers no dropout."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None) -> Tensor:
        starts, longest = self.batch.boundaries, self.longest
        options = {"is_causal": False, "return_debug_mask": False}
        sides = {"window_size_left": window, "window_size_right": window}
        output: Tensor = flash_attention(
            query, key, value, starts, starts, longest, longest, dropout, **options, **sides
        )[0]
        return output
