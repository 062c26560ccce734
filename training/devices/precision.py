"""Chooses the number format of matrix products. Weights, gradients and the optimiser's state are always fp32."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from bert_core.errors import UserError
from bert_core.hardware.devices import Devices
from bert_core.settings import Precision
from training.devices.capabilities import capability, has_bf16, onednn_has, usable_cpu
from training.engine.ranks import Ranks

SHORT_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.bfloat16}
"""Autocast computes in these 16-bit types. With fp8, only the encoder's linear layers take 8 bits."""
ONEDNN = "oneDNN"
ACCELERATOR_LIBRARIES = {"cuda": "cuBLAS", "xpu": ONEDNN, "hpu": "SynapseAI"}


def choose_arithmetic(
    asked: Precision | None, width: int, ranks: Ranks, compiles: bool = False
) -> tuple[Precision, str]:
    """Returns the fastest precision that all ranks have, and its matrix library. Every rank must call this."""
    device, cpu = ranks.device, usable_cpu()
    on_cpu = device.type == "cpu"
    Devices(device.type, 1, capability(device)).require(asked)
    gains = [
        cpu.gains_from_bf16(width) if on_cpu else has_bf16(device),
        capability(device) >= 70,
        cpu.gains_from_onednn(width) and not compiles,
    ]
    bf16, fp16, onednn = (ranks.sum(torch.tensor(gains, dtype=torch.long, device=device)) == ranks.size).tolist()
    precision = asked or ("bf16" if bf16 else "fp16" if fp16 else "fp32")
    if not on_cpu:
        return precision, ACCELERATOR_LIBRARIES[device.type]
    if precision in SHORT_TYPES:
        return precision, ONEDNN if onednn_has(SHORT_TYPES[precision]) else "emulation"
    default_library = "MKL" if torch.backends.mkl.is_available() else "BLAS"
    return precision, ONEDNN if onednn else default_library


def prepare_for(precision: Precision, layers: nn.Module, device: torch.device) -> None:
    """Switches tf32 on or off for the process, and converts the linear layers in `layers` if fp8 is asked for."""
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    if precision != "fp8":
        return
    try:
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    except ImportError:
        raise UserError("fp8 needs torchao on every worker: pip install 'bert-pipeline[fp8]'.") from None
    if any(size % 16 for each in layers.modules() if isinstance(each, nn.Linear) for size in each.weight.shape):
        raise UserError("fp8 needs a width and a feed-forward size that are multiples of 16. Use bf16.")
    convert_to_float8_training(layers, config=Float8LinearConfig(emulate=device.type == "cpu"))


def autocast(precision: Precision, device: torch.device, *, caches_weights: bool = True) -> AbstractContextManager[Any]:
    if precision not in SHORT_TYPES:
        return nullcontext()
    return torch.autocast(device.type, SHORT_TYPES[precision], cache_enabled=caches_weights)
