"""The optimiser, and its rate at each step."""

import math

import torch
from torch import nn

from bert_core.settings import OptimizerSettings
from training.lamb import Lamb


def make_optimizer(model: nn.Module, settings: OptimizerSettings) -> torch.optim.Optimizer:
    matrices = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    biases_and_norms = [parameter for parameter in model.parameters() if parameter.ndim <= 1]
    groups = [
        {"params": matrices, "weight_decay": settings.weight_decay},
        {"params": biases_and_norms, "weight_decay": 0},
    ]
    if settings.optimizer == "lamb":
        return Lamb(groups, settings.learning_rate, settings.betas, settings.epsilon)
    return torch.optim.AdamW(groups, settings.learning_rate, settings.betas, settings.epsilon, fused=True)


def learning_rate_at(step: int, settings: OptimizerSettings) -> float:
    """For the update that follows `step` finished ones. No update is wasted on a rate of zero."""
    warmup_steps = round(settings.warmup * settings.steps)
    if step < warmup_steps:
        return settings.learning_rate * (step + 1) / warmup_steps
    decay_start = round((settings.warmup + settings.constant) * settings.steps)
    if step < decay_start:
        return settings.learning_rate
    if settings.schedule == "polynomial":  # as in NVIDIA's recipes, it counts from the first step
        return settings.learning_rate * math.pow(1 - step / settings.steps, settings.power)
    left = (settings.steps - step) / (settings.steps - decay_start)
    return settings.learning_rate * (left if settings.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2)
