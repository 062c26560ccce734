"""Training on a real Ray, below the flow: what it listens on, what it leaves, and how it treats GPUs."""

import os
import pickle
import stat
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist
from ray.train.v2._internal.execution.storage import StorageContext

from bert_core import pause
from bert_core.cluster.mailbox import PAUSE, STEPPING
from bert_core.cluster.ray_handle import RayHandle
from bert_core.errors import Paused
from bert_core.events import listening as hearing
from bert_core.hardware.devices import ONE_MACHINE, Workers
from bert_core.hardware.gpu_locks import GpuLocks
from bert_core.processes.threads import ThreadPool
from bert_core.settings import TrainSettings
from bert_core.workspace import Workspace
from tests.support.commands import wait_until
from tests.support.gpus import machine_with_gpus
from tests.support.listeners import beyond_loopback, listening
from tests.support.on_ray import EchoJob, GpuJob, PausingJob
from tests.support.prepared import train_job
from training.launch.ray_storage import s3_storage
from training.launch.rendezvous import meet_in_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's process table")


def descendants(title):
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child] if title in " ".join(child.cmdline()) else []
    return found


def is_private(path):
    return stat.S_IMODE(path.stat().st_mode) == 0o700


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    """An embedded Ray on a machine with two GPUs, of which another run holds the first."""
    workspace = Workspace(tmp_path_factory.mktemp("home"))
    workspace.ray.mkdir(mode=0o755)
    with machine_with_gpus("2,5"), pytest.MonkeyPatch.context() as patch, closing(RayHandle(workspace, None)) as handle:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
        (other := GpuLocks()).acquire(1, 1)
        handle.gpu_tasks = handle.call(GpuJob())
        yield handle
        other.release()


@pytest.mark.slow
def test_each_gpu_task_gets_a_process_of_its_own_on_the_gpu_that_the_run_holds(ray):
    processes, gpus = zip(*ray.gpu_tasks, strict=True)
    assert (len(set(processes)), set(gpus)) == (3, {"5"})


@pytest.mark.slow
def test_only_the_user_can_reach_rays_sockets_and_its_token(ray):
    (driver,) = [
        each for each in descendants("bert_core.cluster.ray_entry") if "bert_core.processes.guard" not in each.cmdline()
    ]
    folder = Path(driver.cmdline()[-1])
    assert list(folder.rglob("sockets/raylet"))
    assert is_private(folder)
    assert (ray.workspace.ray / ".ray/auth_token").exists()
    assert is_private(ray.workspace.ray)


@pytest.mark.slow
def test_two_callers_take_turns_and_each_hears_only_its_own_job(ray):
    def call(text):
        with hearing((heard := []).append):
            return ray.call(EchoJob(text=text)), [event.text for event in heard]

    with ThreadPool(2) as pool:
        answers = list(pool.map(call, ["one", "two"]))
    assert [(result[0], heard) for result, heard in answers] == [("one", ["one"]), ("two", ["two"])]
    earlier, later = sorted(result[1:] for result, _ in answers)
    assert earlier[1] <= later[0]


@pytest.mark.slow
def test_under_a_ray_address_the_workers_meet_in_a_private_file_and_no_other_ray_is_looked_for(ray, tmp_path):
    (gcs,) = descendants("gcs_server --")
    address = f"127.0.0.1:{min(link.laddr.port for link in gcs.net_connections() if link.status == 'LISTEN')}"
    job = train_job(tmp_path, "train.steps=1000000", documents=40)
    job.workers, job.settings = Workers(2), job.settings.model_copy(update={"ray_address": address})
    workspace = Workspace(tmp_path)
    # Ray finds the others of its kind by their command lines.
    other_ray = ["raylet", "-c", "input()", "--gcs-address=127.0.0.1:9"]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(other_ray, executable=os.path.realpath(sys.executable), stdin=subprocess.PIPE) as other,
        ThreadPool(1) as pool,
        closing(RayHandle(workspace, address)) as joined,
    ):
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN_PATH", str(ray.workspace.ray / ".ray/auth_token"))
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        training = pool.submit(joined.call, job)
        wait_until(lambda: training.done() or list(workspace.ray.glob(f"job-*/{STEPPING}")), 600)
        assert not training.done(), training.exception()
        workers = descendants("ray::RayTrainWorker")
        assert (len(workers), beyond_loopback(listening(workers))) == (2, set())
        assert other.poll() is None
        for process in [*descendants("ray::TrainController"), *descendants(f"ray_entry serve {address}")]:
            assert "libtorch" not in Path(f"/proc/{process.pid}/maps").read_text()
        assert not descendants("ray::PlacementGroupCleaner") + descendants("ray::DatasetManager")
        (rendezvous,) = workspace.ray.glob("job-*/rendezvous-*/workers")
        assert is_private(rendezvous.parent)
        (rendezvous.parents[1] / PAUSE).touch()
        assert isinstance(training.exception(), Paused)
        other.kill()
    logs = workspace.log_file.read_text() + ray.workspace.log_file.read_text()
    assert "multiple active Ray" not in logs


@pytest.mark.slow
@pytest.mark.skipif(os.cpu_count() < 2, reason="two parts must run at once")
def test_a_ray_that_was_started_early_pauses_only_when_every_part_has_saved(tmp_path, notices, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setattr("bert_core.cluster.ray_handle.device_names", list)
    with pause.scope() as request, ThreadPool(1) as pool, closing(RayHandle(Workspace(tmp_path), None)) as ray:
        ray.start()
        assert ray.is_running
        job = pool.submit(ray.call, PausingJob(folder=tmp_path))
        wait_until(lambda: job.done() or len(list(tmp_path.glob("began-*"))) == 2, 600)
        request.set()
        assert isinstance(job.exception(), Paused)
    assert sorted(notices) == ["Saved part 0", "Saved part 1", "Starting Ray"]


def test_the_ranks_wait_for_each_other_longer_than_training_may_stall(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", ONE_MACHINE["GLOO_SOCKET_IFNAME"])
    meet_in_file(tmp_path / "workers", 0, 1, "cpu", TrainSettings(stall_minutes=90))
    try:
        timeouts = (
            dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout,
            dist.group.WORLD.get_group_store().timeout,
        )
    finally:
        dist.destroy_process_group()
    assert [timeout.total_seconds() / 60 for timeout in timeouts] == [95, 95]


def test_ray_train_sets_its_storage_up_with_only_the_documented_policy(documented_user, s3, bucket):
    place = f"{documented_user.url.removeprefix('s3://')}/store/jobs/train"
    storage = StorageContext(place, "run", pickle.loads(pickle.dumps(s3_storage())))
    storage._check_validation_file()  # as each worker does
    (written,) = s3.list_objects_v2(Bucket=bucket)["Contents"]
    assert written["Key"].startswith("bert/store/jobs/train/run/")
