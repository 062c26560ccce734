"""Holds each fast way of computing against a plain one, on the device itself and before training starts."""

import copy
import math
import os
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import torch
import transformers
from torch import Tensor

from bert_core.events import warn
from bert_core.families import FAMILIES, longest_sequence
from bert_core.settings import Precision
from corpus.shards import INPUT_IDS
from training.data.batch import Batch
from training.devices.precision import autocast
from training.model.encoder import Encoder
from training.model.execution import Execution
from training.model.kernels.attention import Attention
from training.model.sizes import ModelShape

CHECKED_LENGTHS = [300, 131, 128, 65, 64, 7, 1]
ATTENTION_TOLERANCE = 0.02
"""An attention may have this relative error. Rounding to bf16 gives 0.4%, and a window that is off by one 10%."""
GRADIENT_TOLERANCE = 0.1
"""A weight's gradient may have this relative error. Two ways of rounding to bf16 differ by a few percent."""
DROPOUT_SIGMAS = 6
"""The share of dropped weights may be this many standard deviations from the rate."""
TRIAL_LAYERS = 3


def passes(name: str, error_of: Callable[[], float], tolerance: float) -> bool:
    """Runs a check, and warns if it fails. The CPU's random state, from which new weights come, is kept."""
    try:
        with torch.random.fork_rng(devices=[]):
            error = error_of()
        if error <= tolerance:
            return True
        fault = f"differs from the reference by {error:.1%}"
    except Exception as failure:  # A missing kernel may raise any type of error.
        fault = f"failed ({type(failure).__name__}: {str(failure).strip().partition(os.linesep)[0]})"
    warn(f"{name} {fault} on this device. A slower way takes its place, with the same result.")
    return False


def worst_error(actual: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    """Returns the largest relative error of any of the tensors, which is NaN if one of them holds a NaN."""
    errors = [
        (ours.float().cpu() - exact.float().cpu()).norm() / exact.float().cpu().norm().clamp(min=1e-30)
        for ours, exact in zip(actual, expected, strict=True)
    ]
    return torch.stack(errors).max().item()


def attention_error(kind: type[Attention], shape: ModelShape, number_type: torch.dtype, device: torch.device) -> float:
    """Returns the worst relative error in a sequence's output or gradients, against fp32 on the CPU."""
    batch, inputs = _batch_of(CHECKED_LENGTHS), _random_heads(sum(CHECKED_LENGTHS), shape).to(number_type)

    def by_sequence(attention: Attention, inputs: Tensor) -> list[Tensor]:
        results = [_with_gradients(attention, inputs, 0.0, window) for window in set(shape.windows)]
        return [own for result in results for own in torch.stack(result, dim=1).split(CHECKED_LENGTHS)]

    actual = by_sequence(kind(batch.to(device)), inputs.to(device))
    error = worst_error(actual, by_sequence(Attention(batch), inputs.float()))
    if error <= ATTENTION_TOLERANCE and shape.attention_dropout:
        return _dropout_error(kind, shape, number_type, device)
    return error


def _dropout_error(kind: type[Attention], shape: ModelShape, number_type: torch.dtype, device: torch.device) -> float:
    """Checks that a kernel drops at the right rate, and that its backward pass drops what its forward pass did.

    Each sequence is as long as a head is wide, and its values are the identity matrix. So the output is the attention
    weights themselves, and shows which were dropped.
    """
    size, sequences, rate = shape.width // shape.heads, 16, shape.attention_dropout
    inputs = _random_heads(sequences * size, shape).to(number_type)
    inputs[2] = torch.eye(size).repeat(sequences, 1)[:, None]
    actual = _with_gradients(kind(_batch_of([size] * sequences).to(device)), inputs.to(device), rate, None)
    is_kept = actual[0].cpu() != 0
    dropped_share = 1 - is_kept.float().mean().item()
    # Flash attention rounds the rate to a multiple of 1/256.
    if abs(dropped_share - rate) > 1 / 256 + DROPOUT_SIGMAS * (rate * (1 - rate) / is_kept.numel()) ** 0.5:
        return 1.0

    def by_head(rows: Tensor) -> Tensor:
        return rows.reshape(sequences, size, shape.heads, size).transpose(1, 2)

    def reference(query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None) -> Tensor:
        weights = (by_head(query) @ by_head(key).mT / math.sqrt(size)).softmax(3) * by_head(is_kept) / (1 - dropout)
        return (weights @ by_head(value)).transpose(1, 2).flatten(0, 1)

    return worst_error(actual, _with_gradients(reference, inputs.float(), rate, None))


def execution_error(config: Any, execution: Execution, precision: Precision, device: torch.device) -> float:
    """Returns the worst error that `execution` makes in a few layers of such a model, against the plain execution."""
    values = config.to_dict() | {FAMILIES[config.model_type].key("num_hidden_layers"): TRIAL_LAYERS}
    values.pop("layer_types", None)
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(type(config)(**values), dtype=torch.float32).eval()
    for weight in model.parameters():
        weight.data.add_(torch.randn_like(weight), alpha=0.02)  # New biases are zero, and would hide a mix-up.
    lengths = [min(length, longest_sequence(values) or length) for length in CHECKED_LENGTHS]
    batches = [_batch_of(each, config.vocab_size).to(device) for each in (lengths, lengths[1:], 2 * lengths)]

    def outputs_and_gradients(execution: Execution) -> list[Tensor]:
        encoder, outputs = Encoder(copy.deepcopy(model).to(device), execution), []
        for batch in batches:
            with autocast(precision, device):
                states = encoder(execution.shaped(batch), torch.arange(0, len(batch.input_ids), 3, device=device))
            (states.float() * torch.arange(states.numel(), device=device).view_as(states).sin()).sum().backward()
            outputs.append(states.detach())
        return outputs + [each.grad for each in encoder.model.parameters() if each.ndim > 1 and each.grad is not None]

    return worst_error(outputs_and_gradients(execution), outputs_and_gradients(Execution(execution.attention)))


def _batch_of(lengths: list[int], words: int = 1) -> Batch:
    return Batch.of(pa.table({INPUT_IDS: [[(7 * at + length) % words for at in range(length)] for length in lengths]}))


def _random_heads(tokens: int, shape: ModelShape) -> Tensor:
    """Returns queries, keys, values and a gradient for the output."""
    return torch.randn(4, tokens, shape.heads, shape.width // shape.heads, generator=torch.Generator().manual_seed(0))


def _with_gradients(attend: Callable[..., Tensor], inputs: Tensor, dropout: float, window: int | None) -> list[Tensor]:
    query, key, value = (tensor.clone().requires_grad_() for tensor in inputs[:3])
    output = attend(query, key, value, dropout, window)
    return [output.detach(), *torch.autograd.grad(output, (query, key, value), inputs[3])]
