"""A faster dropout for CPUs, where torch draws random numbers slowly. Each 64-bit draw here decides four values."""

import torch
from torch import Tensor, nn

LEVELS = 2**16


def draw_kept(values: Tensor, rate: float) -> tuple[Tensor, float]:
    """Returns 1 for each value that is kept and 0 for the others, and the scale that makes up for those."""
    count, kept_levels = values.numel(), max(1, round((1 - rate) * LEVELS))
    draws = torch.empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    is_kept = values.new_empty(values.shape)  # Comparing straight into numbers is several times as fast as converting.
    torch.le(draws[:count].view(values.shape), kept_levels - LEVELS // 2 - 1, out=is_kept)
    return is_kept, LEVELS / kept_levels


class CpuDropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p):
            return values
        is_kept, scale = draw_kept(values, self.p)
        return values * is_kept.mul_(scale)


def use_cpu_dropout(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            model.set_submodule(name, CpuDropout(module.p).train(module.training))
