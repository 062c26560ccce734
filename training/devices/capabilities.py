"""Asks torch about the device that a worker runs on: its number formats, its memory and its peak rate."""

import resource
import sys

import torch

from bert_core.errors import PipelineError, UserError, explained
from bert_core.hardware.devices import ACCELERATORS
from bert_core.hardware.processors import Cpu, peak_flops_of, this_cpu


def best_device() -> torch.device:
    """Returns the accelerator, or else the CPU. Apple's GPU is left out: it has no collectives and no float64."""
    device = torch.accelerator.current_accelerator(check_available=True)
    return device if device and device.type in ACCELERATORS else torch.device("cpu")


def capability(device: torch.device) -> int:
    """Returns NVIDIA's compute capability without its point, such as 80 for an A100, and 0 for other devices."""
    major, minor = torch.cuda.get_device_capability(device) if device.type == "cuda" else (0, 0)
    return 10 * major + minor


def has_bf16(device: torch.device) -> bool:
    """Tells whether this is an accelerator with bf16 units. NVIDIA's cards before the A100 only emulate them."""
    return capability(device) >= 80 or device.type not in ("cpu", "cuda")


def onednn_has(number_type: torch.dtype) -> bool:
    """Tells whether torch multiplies matrices of this 16-bit type with oneDNN on this CPU, and not in a slow loop."""
    if not torch.backends.mkldnn.is_available():
        return False
    if number_type == torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def usable_cpu() -> Cpu:
    """Describes this CPU, without the units that this build of torch or the operating system cannot use."""
    if not onednn_has(torch.bfloat16):
        return Cpu()
    cpu = this_cpu()
    is_amx_refused = "amx_bf16" in cpu.flags and not torch.cpu._init_amx()
    return cpu._replace(flags=cpu.flags - {"amx_bf16"}) if is_amx_refused else cpu


def total_memory(device: torch.device) -> int:
    return int(torch.get_device_module(device).get_device_properties(device).total_memory)


def peak_memory(device: torch.device) -> int:
    """Returns the most bytes in use so far: by tensors on an accelerator, and by the whole process on a CPU."""
    if device.type != "cpu":
        return int(torch.get_device_module(device).max_memory_allocated(device))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def peak_flops(device: torch.device) -> float | None:
    return peak_flops_of(torch.cuda.get_device_name(device)) if device.type == "cuda" else None


def explained_failure(error: BaseException) -> PipelineError | None:
    """Turns a worker's failure into a message for the user, or returns None if its cause is not a known one."""
    if not isinstance(error, torch.OutOfMemoryError):
        return explained(error)
    return UserError(
        "A GPU ran out of memory. Lower train.micro_batch_tokens, raise train.zero_stage or set "
        "train.activation_checkpointing=true. The run resumes with the same result."
    )
