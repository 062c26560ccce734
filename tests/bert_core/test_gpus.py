"""Finding GPUs, and locking them. There is none here, so torch's answers are made up."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from bert_core import events, pause
from bert_core.errors import Paused
from bert_core.hardware import devices as hardware
from bert_core.hardware import gpu_locks
from bert_core.hardware.devices import Devices
from bert_core.hardware.gpu_locks import GpuLocks
from tests.support.gpus import machine_with_gpus

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has GPUs that we train on")

OTHER_RUN = """
import sys
from bert_core.hardware import devices, gpu_locks
devices.device_names = lambda: sys.argv[1:]
(locks := gpu_locks.GpuLocks()).acquire(len(sys.argv) - 1, len(sys.argv) - 1)
print(flush=True)
input()
"""
TORCH = """
from types import SimpleNamespace as Names
accelerator = Names(current_accelerator=lambda: Names(type="cuda"), device_count=lambda: 2)
cuda = Names(get_device_capability=lambda: (7, 0), get_device_properties=lambda n: Names(total_memory=16, uuid=n))
get_device_module = lambda device: cuda
def ones(size, device):
    raise RuntimeError("CUDA error: {}\\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1\\n")
"""


@contextmanager
def other_run(*uuids):
    """It sees only these GPUs, and takes them all."""
    command = [sys.executable, "-c", OTHER_RUN, *uuids]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process
        process.kill()


def test_runs_take_different_gpus_among_those_that_the_user_lets_them_see():
    with machine_with_gpus("4,5,6,7") as uuids, other_run(uuids[1]):
        first, second = GpuLocks(), GpuLocks()
        first.acquire(2, 2)
        second.acquire(1, 4)
        assert [each.environment["CUDA_VISIBLE_DEVICES"] for each in (first, second)] == ["4,6", "7"]
        first.acquire(1, 1)  # its evaluation
        assert first.environment == {"CUDA_VISIBLE_DEVICES": "4,6"}
        first.release()
        second.acquire(3, 3)
        assert second.environment == {"CUDA_VISIBLE_DEVICES": "4,6,7"}
        second.release()


def test_a_run_waits_without_holding_any_and_goes_on_when_the_other_is_killed(monkeypatch):
    def instead_of_sleeping(seconds):
        with other_run(uuids[0]):  # it could not start if the waiting run kept the free one
            other.kill()
            other.wait()

    told, locks = [], GpuLocks()
    with machine_with_gpus("0,1") as uuids, other_run(uuids[1]) as other, events.listening(told.append):
        monkeypatch.setattr(gpu_locks, "sleep", instead_of_sleeping)
        locks.acquire(2, 2)
        assert locks.environment == {"CUDA_VISIBLE_DEVICES": "0,1"}
    locks.release()
    assert [event.text for event in told] == ["Waiting for another run's GPUs: this one needs 2, and 1 of 2 are free"]


def test_a_waiting_run_can_be_paused(monkeypatch):
    with machine_with_gpus("0") as uuids, other_run(*uuids), pause.scope() as request:
        monkeypatch.setattr(gpu_locks, "sleep", lambda seconds: request.set())
        with pytest.raises(Paused):
            GpuLocks().acquire(1, 1)


def probe_with(error, folder):
    (folder / "torch.py").write_text(TORCH.format(error))
    return hardware.probe_devices(os.environ | {"PYTHONPATH": str(folder)})


def test_the_warning_about_an_old_gpu_names_the_cause_and_the_cuda_12_build(tmp_path, monkeypatch, notices):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert probe_with("no kernel image is available", tmp_path) == Devices()
    (warning,) = notices
    assert "no kernel image is available. A V100" in warning
    assert "CUDA_LAUNCH_BLOCKING" not in warning
    manual = (Path(__file__).parents[2] / "docs/scaling.md").read_text()
    for part in ("CUDA 12.6", "https://pytorch.org/get-started/locally/", "pip install --force-reinstall torch=="):
        assert part in warning
        assert part in manual


def test_a_gpu_that_another_run_fills_is_not_taken_for_a_broken_one(tmp_path, notices):
    assert probe_with("out of memory", tmp_path)[:4] == ("cuda", 2, 70, 16)
    assert not notices
