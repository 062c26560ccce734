"""Finds this machine's accelerators and chooses the training workers, without importing torch or Ray."""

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
    """`torch.distributed` uses this backend for the device."""
    tool: str
    """A machine without this program of the vendor's has no such device, so torch need not be asked."""
    visibility_variable: str
    """This environment variable lists the devices that a process may use."""


ACCELERATORS = {
    "cuda": Accelerator("GPU", "nccl", "nvidia-smi", "CUDA_VISIBLE_DEVICES"),
    "xpu": Accelerator("GPU", "xccl", "xpu-smi", "ZE_AFFINITY_MASK"),
    "hpu": Accelerator("HPU", "hccl", "hl-smi", "HABANA_VISIBLE_MODULES"),
}
"""The keys are torch's device types."""

LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
ONE_MACHINE = {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK}
"""These variables make the workers' collectives listen on loopback only."""

MOST_WORKERS = 100_000
"""A cluster that offers more GPUs than this has an autoscaler with no limit."""
UNKNOWN_CAPABILITY = 1000
"""This stands for a GPU that an autoscaler has yet to start. It allows any precision, and the worker checks again."""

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
    """The accelerators of a machine or a cluster. The default value means that there are none."""

    kind: str = "cpu"
    number: int = 0
    capability: int = 0
    """This is NVIDIA's compute capability without its point, such as 80 for an A100, and 0 for other vendors."""
    memory: int = 0
    """One device has this many bytes. It is 0 if that is not known."""

    def require(self, precision: Precision | None) -> None:
        """Refuses a precision that the devices lack. A CPU emulates all but tf32, slowly, so recipes can be tried."""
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
    """Asks only the vendors' tools, which is quick. `usable_devices` tells whether torch can use the GPUs."""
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
    """Names each usable device, in torch's order. A device has the same name in every process."""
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
    """Returns the devices that torch can use, and their UUIDs where they have any.

    It asks torch in a child process, because a CPU build or an old driver cannot use the GPUs that are there.
    """
    command = [sys.executable, "-P", "-c", _PROBE]
    answer = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if answer.returncode:
        warn(_why_unusable(answer.stderr))
        return Devices(), []
    kind, capability, memory, uuids = json.loads(answer.stdout.splitlines()[-1])
    return (Devices(kind, len(uuids), capability, memory), uuids) if kind in ACCELERATORS else (Devices(), [])


def _why_unusable(traceback: str) -> str:
    """Words a warning from the probe's traceback, whose last lines are often only CUDA's hints on debugging."""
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
    """Refuses more workers than there are GPUs, for which Ray would wait for ever. `where` names the machine."""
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
