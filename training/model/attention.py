"""Attention within each sequence of a concatenated batch."""

from itertools import groupby

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from training.batch import Batch


def attend(query: Tensor, key: Tensor, value: Tensor, batch: Batch, dropout: float, reach: int | None = None) -> Tensor:
    """From (tokens, heads, head size) to (tokens, width). A token sees `reach` others to each side, or all."""
    if reach is not None and reach >= max(batch.lengths) - 1:
        reach = None
    # The variable-length kernel has no dropout. Queries are bf16 only on the GPUs that it runs on.
    if not query.is_cpu and query.dtype == torch.bfloat16 and not dropout and query.shape[-1] % 8 == 0:
        return variable_length_attention(query, key, value, batch, reach).flatten(1)
    return grouped_attention(query, key, value, batch, dropout, reach).flatten(1)


def variable_length_attention(query: Tensor, key: Tensor, value: Tensor, batch: Batch, reach: int | None) -> Tensor:
    longest = max(batch.lengths)
    window = (-1, -1) if reach is None else (reach, reach)
    output = varlen_attn(query, key, value, batch.boundaries, batch.boundaries, longest, longest, window_size=window)
    assert isinstance(output, Tensor)
    return output


def grouped_attention(
    query: Tensor, key: Tensor, value: Tensor, batch: Batch, dropout: float, reach: int | None
) -> Tensor:
    """One SDPA call for each run of equally long sequences. The loader sorts by length, so there are few."""
    runs = [(length, len(list(run))) for length, run in groupby(batch.lengths)]
    sizes = [length * count for length, count in runs]
    in_reach = None
    if reach is not None:
        positions = torch.arange(max(batch.lengths), device=query.device)
        in_reach = (positions[:, None] - positions).abs() <= reach

    outputs = []
    for (length, count), *inputs in zip(runs, query.split(sizes), key.split(sizes), value.split(sizes), strict=True):
        queries, keys, values = (tensor.unflatten(0, (count, length)).transpose(1, 2) for tensor in inputs)
        mask = None if in_reach is None else in_reach[:length, :length]
        output = scaled_dot_product_attention(queries, keys, values, attn_mask=mask, dropout_p=dropout)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs)
