"""Builds the optimiser that the settings name, and gives the learning rate of each step."""

import math
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from bert_core.settings import OptimizerSettings
from training.devices.capabilities import has_bf16
from training.optim.lamb import Lamb
from training.optim.muon import Muon


def make_optimizer(model: nn.Module, settings: OptimizerSettings) -> torch.optim.Optimizer:
    matrices = {name: parameter for name, parameter in model.named_parameters() if parameter.ndim > 1}
    biases_and_norms = [parameter for parameter in model.parameters() if parameter.ndim <= 1]
    options: dict[str, Any] = {"lr": settings.learning_rate, "betas": settings.betas, "eps": settings.epsilon}

    def group(parameters: Iterable[nn.Parameter], decay: float = settings.weight_decay) -> dict[str, Any]:
        return {"params": list(parameters), "weight_decay": decay}

    if settings.optimizer == "muon":
        in_layers = [matrices.pop(name) for name in list(matrices) if re.search(r"\.layers?\.\d", name)]
        groups = [group(in_layers) | {"orthogonal": True}, group(matrices.values()), group(biases_and_norms, 0)]
        return Muon(groups, torch.bfloat16 if has_bf16(in_layers[0].device) else torch.float32, **options, fused=True)
    groups = [group(matrices.values()), group(biases_and_norms, 0)]
    if settings.optimizer == "lamb":
        return Lamb(groups, **options)
    return torch.optim.AdamW(groups, **options, fused=True)


def learning_rate_at(step: int, settings: OptimizerSettings) -> float:
    """Returns the rate of the update that follows `step` finished ones. It is never zero."""
    warmup_steps = round(settings.warmup * settings.steps)
    if step < warmup_steps:
        return settings.learning_rate * (step + 1) / warmup_steps
    decay_start = round((settings.warmup + settings.constant) * settings.steps)
    if step < decay_start:
        return settings.learning_rate
    if settings.schedule == "polynomial":  # As in NVIDIA's recipes, this decay counts from the first step.
        return settings.learning_rate * math.pow(1 - step / settings.steps, settings.power)
    left = (settings.steps - step) / (settings.steps - decay_start)
    return settings.learning_rate * (left if settings.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2)
