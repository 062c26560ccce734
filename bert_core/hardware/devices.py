"""What there is to train on, found without importing torch or Ray."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from typing import NamedTuple

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.settings import Precision, TrainSettings


class Accelerator(NamedTuple):
    ray_resource: str
    backend: str
    """Of `torch.distributed`."""
    tool: str
    """The vendor's program. A machine without it has no such device, and torch need not be asked."""
    visibility_variable: str
    """It lists the devices that a process may use."""


ACCELERATORS = {
    "cuda": Accelerator("GPU", "nccl", "nvidia-smi", "CUDA_VISIBLE_DEVICES"),
    "xpu": Accelerator("GPU", "xccl", "xpu-smi", "ZE_AFFINITY_MASK"),
    "hpu": Accelerator("HPU", "hccl", "hl-smi", "HABANA_VISIBLE_MODULES"),
}
"""By torch's name of the device."""

LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
ONE_MACHINE = {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK}
"""These variables make the workers' collectives listen on loopback only."""

MOST_WORKERS = 100_000
UNKNOWN_CAPABILITY = 1000
"""Of a device that is not there yet. Its worker checks the precision again."""

_PROBE = """
import json, torch
device = torch.accelerator.current_accelerator()
try:
    torch.ones(1, device=device or "cuda").sum().item()
except RuntimeError as error:
    if "out of memory" not in str(error) and "busy" not in str(error):  # else another run has the first device
        raise
major, minor = torch.cuda.get_device_capability() if device.type == "cuda" else (0, 0)
cards = list(map(torch.get_device_module(device).get_device_properties, range(torch.accelerator.device_count())))
uuids = [str(getattr(card, "uuid", "")) for card in cards]
print(json.dumps([device.type, 10 * major + minor, cards[0].total_memory, uuids]))
"""
_CUDA_12_ADVICE = (
    "A V100 or older, or a driver before 580, needs the CUDA 12.6 build of torch: take its index URL from "
    "https://pytorch.org/get-started/locally/ and run: {python} -m pip install --force-reinstall torch=={version} "
    "--index-url URL"
)


class Devices(NamedTuple):
    kind: str = "cpu"
    number: int = 0
    capability: int = 0
    """NVIDIA's, without its point: 80 for an A100."""
    memory: int = 0
    """Of one device, in bytes, if it is known."""

    def require(self, precision: Precision | None) -> None:
        """A CPU emulates most of what it lacks, which is slow but lets a recipe be tried."""
        if self.kind == "cuda":
            is_offered = self.capability >= {"tf32": 80, "bf16": 80, "fp8": 89}.get(str(precision), 0)
        else:
            is_offered = precision != "tf32" and (precision != "fp8" or self.kind == "cpu")
        if not is_offered:
            raise UserError(f"This {self.kind} device has no {precision}. Leave out train.precision to get its best.")


class Workers(NamedTuple):
    number: int
    device: str = "cpu"

    def __str__(self) -> str:
        name = ACCELERATORS[self.device].ray_resource if self.device in ACCELERATORS else "CPU"
        return f"{self.number} {name} worker{'' if self.number == 1 else 's'}"


def may_have_gpu() -> bool:
    """A quick look. `usable_devices` has the last word."""
    if any(shutil.which(each.tool) for kind, each in ACCELERATORS.items() if kind != "cuda"):
        return True
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return False
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return False
    return any(line.startswith("GPU ") for line in listing.splitlines())


def usable_devices() -> Devices:
    return _probe_here()[0]


def device_names() -> list[str]:
    """A name for each usable device, in torch's order. It is the same in every process, whichever devices that sees."""
    devices, uuids = _probe_here()
    visible = os.environ.get(ACCELERATORS[devices.kind].visibility_variable, "") if uuids else ""
    numbers = visible.split(",") if visible else range(len(uuids))
    return [uuid or f"{devices.kind}-{number}" for uuid, number in zip(uuids, numbers, strict=False)]


def probe_devices(environment: Mapping[str, str]) -> Devices:
    return _probe(environment)[0]


@functools.cache
def _probe_here() -> tuple[Devices, list[str]]:
    return _probe(os.environ) if may_have_gpu() else (Devices(), [])


def _probe(environment: Mapping[str, str]) -> tuple[Devices, list[str]]:
    """The devices, and their UUIDs where they have any.

    It asks torch, in a process of its own: a CPU build or an old driver cannot use the GPUs that are there.
    """
    command = [sys.executable, "-P", "-c", _PROBE]
    answer = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if answer.returncode:
        warn(_why_unusable(answer.stderr))
        return Devices(), []
    kind, capability, memory, uuids = json.loads(answer.stdout.splitlines()[-1])
    return (Devices(kind, len(uuids), capability, memory), uuids) if kind in ACCELERATORS else (Devices(), [])


def _why_unusable(traceback: str) -> str:
    """CUDA's errors end in several lines of hints on debugging, so the cause is not the last line."""
    causes = (
        re.findall(r"^[\w.]*Error: .*", traceback, re.MULTILINE) or traceback.strip().splitlines() or ["it crashed"]
    )
    message = f"This machine has a GPU that torch cannot use: {causes[-1].rstrip('.')}."
    if not shutil.which(ACCELERATORS["cuda"].tool):
        return message
    version = metadata.version("torch").partition("+")[0]
    return f"{message} {_CUDA_12_ADVICE.format(python=shlex.quote(sys.executable), version=version)}"


def require_gpu_if_needed(train: TrainSettings, has_gpu: bool, where: str) -> None:
    if train.device == "gpu" and not has_gpu:
        raise UserError(
            f"This recipe needs a GPU, and {where} has none. The recipes bert-tiny and demo run on a CPU, "
            "as do modern-tiny and adapt; --until balance prepares the data without training."
        )


def choose_workers(train: TrainSettings, devices: Devices, where: str) -> Workers:
    """Refuses what Ray would wait for without end."""
    require_gpu_if_needed(train, devices.number > 0, where)
    if train.device == "cpu" or not devices.number:
        Devices().require(train.precision)
        return Workers(train.workers or train.min_workers or 1)
    devices.require(train.precision)
    if (least := train.min_workers or train.workers or 1) > devices.number:
        setting = "train.min_workers" if train.min_workers else "--workers"
        raise UserError(f"{least} workers need a GPU each, and {where} has {devices.number}. Lower {setting}.")
    if not train.workers and devices.number > MOST_WORKERS:
        raise UserError(f"The autoscaler of {where} has no limit. Say how many GPUs to take with --workers.")
    return Workers(train.workers or devices.number, devices.kind)
