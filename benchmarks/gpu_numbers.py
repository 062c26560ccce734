"""Holds the loss and the gradients of our whole path on a device against those of transformers.

The loss may differ from transformers' in fp32 by 0.5%. Each parameter's gradient may differ by 10%, or by three times
transformers' own error in our precision.
"""

import copy
import sys
from typing import Any

import numpy as np
import torch
from gpu_cases import GpuCase, note, ours_for, padded
from torch import Tensor
from torch.nn.functional import cross_entropy

from bert_core.settings import Precision, TrainSettings
from corpus.samples.ragged_arrays import flatten
from corpus.shards import INPUT_IDS
from training.data.batch import IGNORED
from training.devices.precision import autocast

CHECKED_TOKENS, REFERENCE_ROWS = 16_384, 8
"""The compiler picks other kernels for few tokens. The reference takes a few rows at a time, to fit any card."""
MOST_LOSS_ERROR, MOST_GRADIENT_ERROR = 0.005, 0.1
ROUNDING_ALLOWANCE = 3
"""A gradient whose terms nearly cancel may be off by this many times what transformers' is in the same precision."""


def gradients_of(model: Any, scale: float = 1) -> dict[str, Tensor]:
    """Takes each parameter's gradient. A fused projection counts as three, or its values' part would hide the rest."""
    gradients: dict[str, Tensor] = {}
    for name, weight in model.named_parameters():
        if weight.grad is None or name.endswith("key.bias"):  # A softmax ignores that bias, so its gradient is noise.
            continue
        parts = [" (queries)", " (keys)", " (values)"] if ".Wqkv." in name else [""]
        gradients |= dict(zip((name + part for part in parts), (weight.grad / scale).chunk(len(parts)), strict=True))
    model.zero_grad()
    return gradients


def their_numbers(
    model: Any, inputs: dict[str, Tensor], precision: Precision, scale: float = 1
) -> tuple[float, dict[str, Tensor]]:
    """Returns transformers' mean loss over all the rows, and its gradients."""
    inputs, total = dict(inputs), 0.0
    all_labels = [inputs.pop(name) for name in ("labels", "next_sentence_label") if name in inputs]
    for start in range(0, len(all_labels[0]), REFERENCE_ROWS):
        rows = slice(start, start + REFERENCE_ROWS)
        with autocast(precision, model.device):
            outputs = model(**{name: values[rows] for name, values in inputs.items()})
        shares = [
            cross_entropy(logits.flatten(0, -2).float(), labels[rows].flatten(), reduction="sum")
            / (labels != IGNORED).sum()
            for logits, labels in zip(outputs.to_tuple(), all_labels, strict=True)
        ]
        loss = torch.stack(shares).sum()
        (loss * scale).backward()
        total += loss.item()
    return total, gradients_of(model, scale)


def check_numbers(name: str, case: GpuCase, train: TrainSettings, device: torch.device) -> None:
    """Holds the loss and each parameter's gradient, of three layers on our whole path, against transformers in fp32."""
    reference, rows = case.model(num_hidden_layers=3, hidden_dropout_prob=0.0).to(device), case.rows(256)
    tokens = flatten(rows[INPUT_IDS])[1].cumsum()
    rows = rows[: 1 + int(np.searchsorted(tokens, CHECKED_TOKENS))]
    model = copy.deepcopy(reference)
    runner, load = ours_for(case, model, train.model_copy(update={"batch_size": len(rows)}), device)
    loss = runner.accumulate(load(rows)).sum().item()
    scale, inputs = runner.scaler.get_scale(), padded(load.batch(rows).to(device), case.quantiles[-1])
    ours = gradients_of(model, scale)
    expected_loss, expected = their_numbers(reference, inputs, "fp32")
    rounded = expected if runner.precision == "fp32" else their_numbers(reference, inputs, runner.precision, scale)[1]

    def error_of(parameter: str) -> float:
        exact = expected[parameter]
        rounding = (rounded[parameter] - exact).norm().nan_to_num(0, 0)
        size = torch.maximum(exact.norm(), rounding * ROUNDING_ALLOWANCE / MOST_GRADIENT_ERROR)
        return float(((ours.get(parameter, 0) - exact).norm() / size).nan_to_num(torch.inf, torch.inf))

    loss_error, worst = abs(loss / expected_loss - 1), max(expected, key=error_of)
    note(
        f"{name} in {runner.precision}, on {tokens[len(rows) - 1]:,} tokens: the loss is off by {loss_error:.2%}, "
        f"and the worst gradient by {error_of(worst):.2%}, that of {worst}"
    )
    if not (loss_error < MOST_LOSS_ERROR and error_of(worst) < MOST_GRADIENT_ERROR):
        sys.exit("That is more than rounding, so nothing is timed.")
