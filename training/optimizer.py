"""AdamW, with a linear warm-up and a linear decay."""

import torch
from torch import nn

from bert_core.settings import OptimizerSettings


def make_optimizer(model: nn.Module, settings: OptimizerSettings) -> torch.optim.Optimizer:
    matrices = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    biases_and_norms = [parameter for parameter in model.parameters() if parameter.ndim <= 1]
    groups = [
        {"params": matrices, "weight_decay": settings.weight_decay},
        {"params": biases_and_norms, "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, settings.learning_rate, settings.betas, settings.epsilon, fused=True)


def learning_rate_at(step: int, settings: OptimizerSettings) -> float:
    """For the update that follows `step` finished ones. No update is wasted on a rate of zero."""
    warmup_steps = round(settings.warmup * settings.steps)
    if step < warmup_steps:
        return settings.learning_rate * (step + 1) / warmup_steps
    return settings.learning_rate * (settings.steps - step) / (settings.steps - warmup_steps)
