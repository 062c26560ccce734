"""Attention within each sequence of a concatenated batch, in several ways that give the same result.

Each takes (tokens, heads, head size) and returns the same. A token sees `reach` others to each side, or all.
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
from training.model.kernels.dropout import dropped


class Attention:
    """The reference, and the fastest on a CPU without dropout: one SDPA call for each run of equally long sequences."""

    name = "per-length"

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.longest = max(batch.lengths)
        self.runs = [(length, len(list(run))) for length, run in groupby(batch.lengths)]
        self._masks: dict[int | None, list[Tensor | None]] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, reach: int | None) -> Tensor:
        return self.attend(query, key, value, dropout, None if reach is None or reach >= self.longest - 1 else reach)

    def at(self, wanted: Tensor, heads: Heads, dropout: float, reach: int | None) -> Tensor:
        """The result at some positions only."""
        return self(*heads, dropout, reach).index_select(0, wanted)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, reach: int | None) -> Tensor:
        if reach not in self._masks:
            self._masks[reach] = self.masks(reach)
        sizes = [length * count for length, count in self.runs]
        outputs = []
        for (length, count), mask, *inputs in zip(
            self.runs, self._masks[reach], query.split(sizes), key.split(sizes), value.split(sizes), strict=True
        ):
            queries, keys, values = (tensor.unflatten(0, (count, length)).transpose(1, 2) for tensor in inputs)
            output = self.call_kernel(queries, keys, values, mask, dropout)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs)

    def call_kernel(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
        """A CPU always attends in fp32. In 16 bits the backward pass is slow, and each length builds new kernels."""
        if not queries.is_cpu:
            return self.kernel(queries, keys, values, mask, dropout)
        with torch.autocast("cpu", enabled=False):
            return self.kernel(queries.float(), keys.float(), values.float(), mask, dropout).to(values.dtype)

    def kernel(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
        return scaled_dot_product_attention(queries, keys, values, attn_mask=mask, dropout_p=dropout)

    def masks(self, reach: int | None) -> list[Tensor | None]:
        """For each run, which keys a query sees."""
        if reach is None:
            return [None] * len(self.runs)
        positions = torch.arange(self.longest, device=self.batch.boundaries.device)
        in_reach = (positions[:, None] - positions).abs() <= reach
        return [in_reach[:length, :length] for length, _ in self.runs]


class BucketedAttention(Attention):
    """A GPU pays for each call more than for a little padding, so here lengths are rounded up to few."""

    name = "bucketed"
    bucket = 64

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        widths = (-(-length // self.bucket) * self.bucket for length in batch.lengths)
        self.runs = [(width, len(list(run))) for width, run in groupby(widths)]
        starts, lengths = batch.boundaries[:-1].long(), batch.boundaries.diff().long()
        padded = (lengths + self.bucket - 1) // self.bucket * self.bucket
        padded_starts = padded.cumsum(0) - padded

        def counting(counts: Tensor, total: int) -> tuple[Tensor, Tensor]:
            """Each slot's sequence, and its own number. Given the total, the device need not be asked for it."""
            return torch.repeat_interleave(counts, output_size=total), torch.arange(total, device=counts.device)

        rows, slots = counting(padded, sum(width * count for width, count in self.runs))
        self._tokens_of_slots = starts[rows] + torch.minimum(slots - padded_starts[rows], lengths[rows] - 1)
        rows, tokens = counting(lengths, len(batch.input_ids))
        self._slots_of_tokens = padded_starts[rows] + tokens - starts[rows]
        self._lengths = lengths.split([count for _, count in self.runs])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, reach: int | None) -> Tensor:
        query, key, value = (tensor.index_select(0, self._tokens_of_slots) for tensor in (query, key, value))
        # cuDNN would build a plan for each new shape, and nearly every batch has one.
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]) if query.is_cuda else nullcontext():
            return super().attend(query, key, value, dropout, reach).index_select(0, self._slots_of_tokens)

    def masks(self, reach: int | None) -> list[Tensor | None]:
        masks: list[Tensor | None] = []
        for (width, _), lengths in zip(self.runs, self._lengths, strict=True):
            keys, last = torch.arange(width, device=lengths.device), lengths.view(-1, 1, 1, 1) - 1
            queries = torch.minimum(keys[:, None], last)  # a padding query that saw no key would give NaN
            masks.append(keys <= last if reach is None else (keys <= last) & ((queries - keys).abs() <= reach))
        return masks


class CpuDropoutAttention(BucketedAttention):
    """With dropout a CPU has no fused kernel, so each call is a score of small ones, and each weight costs a draw."""

    name = "unfused"
    bucket = 16
    tokens_per_call = 128
    """Copying this many tokens into buckets and back costs about as much as one call."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        exact_runs = Attention(batch).runs
        self.is_bucketed = (len(exact_runs) - len(self.runs)) * self.tokens_per_call > len(batch.input_ids)
        if not self.is_bucketed:
            self.runs = exact_runs

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, reach: int | None) -> Tensor:
        kind = BucketedAttention if self.is_bucketed else Attention
        return kind.attend(self, query, key, value, dropout, reach)

    def masks(self, reach: int | None) -> list[Tensor | None]:
        return super().masks(reach) if self.is_bucketed else Attention.masks(self, reach)

    def kernel(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
        if not dropout:
            return super().kernel(queries, keys, values, mask, dropout)
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.transpose(2, 3)
        if mask is not None:
            scores.add_(torch.where(mask, 0, -torch.inf))
        return dropped(scores.softmax(3), dropout) @ values

    def at(self, wanted: Tensor, heads: Heads, dropout: float, reach: int | None) -> Tensor:
        """A classifier's last layer needs one query of each sequence."""
        if wanted is not self.batch.first_positions or len(wanted) != len(self.batch.lengths) or reach is not None:
            return super().at(wanted, heads, dropout, reach)
        query, key, value = heads
        places = wanted[:, None] + torch.arange(self.longest)
        is_own = places < self.batch.boundaries[1:, None]
        tokens = (places * is_own).flatten()
        keys, values = (
            each.index_select(0, tokens).unflatten(0, places.shape).transpose(1, 2) for each in (key, value)
        )
        queries = query.index_select(0, wanted)[:, :, None]
        return self.call_kernel(queries, keys, values, is_own[:, None, None], dropout)[:, :, 0]


class VariableLengthAttention(Attention):
    """One kernel for the whole batch, on an A100 or newer, in 16 bits and with no dropout."""

    name = "variable-length"

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, reach: int | None) -> Tensor:
        assert not dropout
        starts, window = self.batch.boundaries, (-1, -1) if reach is None else (reach, reach)
        output = varlen_attn(query, key, value, starts, starts, self.longest, self.longest, window_size=window)
        assert isinstance(output, Tensor)
        return output
