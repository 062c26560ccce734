"""Builds the optimiser that the settings name, and gives the learning rate of each step."""

import math
import re
from typing import Any, NamedTuple

import torch
from torch import nn

from bert_core.settings import OptimizerSettings
from training.devices.capabilities import has_bf16
from training.optim.lamb import Lamb
from training.optim.muon import Muon

RATE_FACTOR = "rate_factor"
"""A group of parameters may have this entry, by which its learning rate is multiplied."""


class RateFactors(NamedTuple):
    """These multiply the learning rates of some of a model's matrices."""

    layers: float = 1
    words: float = 1
    classifier: float = 1


_NAMES = {"layers": r"\.layers?\.\d", "words": r"(word|tok)_embeddings", "classifier": r"\bclassifier\."}


def make_optimizer(
    model: nn.Module, settings: OptimizerSettings, factors: RateFactors | None = None
) -> torch.optim.Optimizer:
    by_kind: dict[str, dict[str, Any]] = {}
    for name, parameter in model.named_parameters():
        kind = next((kind for kind, pattern in _NAMES.items() if re.search(pattern, name)), "other matrices")
        kind, decay = (kind, settings.weight_decay) if parameter.ndim > 1 else ("biases and norms", 0)
        group: dict[str, Any] = {"params": [], "weight_decay": decay, RATE_FACTOR: getattr(factors, kind, 1)}
        by_kind.setdefault(kind, group)["params"].append(parameter)

    groups = list(by_kind.values())
    options: dict[str, Any] = {"lr": settings.peak_rate, "betas": settings.betas, "eps": settings.epsilon}
    if settings.optimizer == "muon":
        by_kind["layers"]["orthogonal"] = True
        device = next(model.parameters()).device
        return Muon(groups, torch.bfloat16 if has_bf16(device) else torch.float32, **options, fused=True)
    if settings.optimizer == "lamb":
        return Lamb(groups, **options)
    return torch.optim.AdamW(groups, **options, fused=True)


def learning_rate_at(step: int, settings: OptimizerSettings) -> float:
    """Returns the rate of the update that follows `step` finished ones. It is never zero."""
    warmup_steps = round(settings.warmup * settings.steps)
    if step < warmup_steps:
        return settings.peak_rate * (step + 1) / warmup_steps
    decay_start = round((settings.warmup + settings.constant) * settings.steps)
    if step < decay_start:
        return settings.peak_rate
    if settings.schedule == "polynomial":  # As in NVIDIA's recipes, this decay counts from the first step.
        return settings.peak_rate * math.pow(1 - step / settings.steps, settings.power)
    left = (settings.steps - step) / (settings.steps - decay_start)
    return settings.peak_rate * (left if settings.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2)
