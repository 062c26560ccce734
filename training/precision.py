"""The number format of the matrix products. Weights, gradients and the optimiser's state are always fp32."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from bert_core.errors import UserError
from bert_core.hardware import Devices
from bert_core.settings import Precision
from training.devices import capability, has_bf16

SHORT_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.bfloat16}
"""What autocast computes in. With fp8 that is all but the encoder's linear layers."""


def choose_precision(asked: Precision | None, device: torch.device) -> Precision:
    Devices(device.type, 1, capability(device)).require(asked)
    return asked or ("bf16" if has_bf16(device) else "fp16" if capability(device) >= 70 else "fp32")


def prepare_for(precision: Precision, layers: nn.Module, device: torch.device) -> None:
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


def autocast(precision: Precision, device: torch.device) -> AbstractContextManager[Any]:
    if precision not in SHORT_TYPES:
        return nullcontext()
    return torch.autocast(device.type, SHORT_TYPES[precision])
