"""What a device can do."""

import resource
import sys

import torch

from bert_core.errors import PipelineError, UserError, explained
from bert_core.hardware import ACCELERATORS

PEAK_TERAFLOPS = {
    "B200": 2250,
    "H200 NVL": 835,
    "H200": 989,
    "H100 NVL": 835,
    "H100 PCIe": 756,
    "H100": 989,
    "A100": 312,
    "L40S": 362,
    "V100": 125,
    "Tesla T4": 65,
}
"""NVIDIA's figures for dense 16-bit products, by a part of the device's name. The first match counts."""


def best_device() -> torch.device:
    """Apple's GPU is left out: it has no collective backend, and no float64."""
    device = torch.accelerator.current_accelerator(check_available=True)
    return device if device and device.type in ACCELERATORS else torch.device("cpu")


def capability(device: torch.device) -> int:
    """As in `Devices`, and 0 for what is not NVIDIA's."""
    major, minor = torch.cuda.get_device_capability(device) if device.type == "cuda" else (0, 0)
    return 10 * major + minor


def has_bf16(device: torch.device) -> bool:
    """At full speed. Most CPUs, and NVIDIA's cards before the A100, only emulate it."""
    return capability(device) >= 80 or device.type not in ("cpu", "cuda")


def total_memory(device: torch.device) -> int:
    return int(torch.get_device_module(device).get_device_properties(device).total_memory)


def peak_memory(device: torch.device) -> int:
    """In bytes: of tensors on an accelerator, and of the whole process on a CPU."""
    if device.type != "cpu":
        return int(torch.get_device_module(device).max_memory_allocated(device))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def peak_flops(device: torch.device) -> float | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((teraflops * 1e12 for part, teraflops in PEAK_TERAFLOPS.items() if part in name), None)


def explained_failure(error: BaseException) -> PipelineError | None:
    if not isinstance(error, torch.OutOfMemoryError):
        return explained(error)
    return UserError(
        "A GPU ran out of memory. Lower train.micro_batch_tokens, raise train.zero_stage or set "
        "train.activation_checkpointing=true. The run resumes with the same result."
    )
