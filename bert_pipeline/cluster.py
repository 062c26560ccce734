"""The run's one handle on Ray."""

from typing import Any

from bert_core.cluster.jobs import Build, Job, carry_out
from bert_core.cluster.ray_handle import RayHandle
from bert_core.cluster.ray_jobs import RayJobs
from bert_core.hardware.devices import Devices, Workers, choose_workers, usable_devices
from bert_core.settings import Settings
from bert_core.workspace import Workspace

Ray = RayHandle | RayJobs


def open_ray(settings: Settings, workspace: Workspace) -> Ray:
    if settings.ray_address and settings.uses_jobs_api:
        return RayJobs(workspace, settings.ray_address)
    return RayHandle(workspace, settings.ray_address)


def find_workers(settings: Settings, ray: Ray) -> tuple[Workers, Devices]:
    """GPUs are judged where training will run."""
    if not ray.address:
        return choose_workers(settings.train, usable_devices(), "this machine"), usable_devices()
    devices = Devices(*ray.call("bert_core.cluster.ray_resources:cluster_devices", Job()))
    return choose_workers(settings.train, devices, f"the Ray cluster at {ray.address}"), devices


def call_here_or_on_cluster(ray: Ray, function: str, job: Job, build: Build | None = None) -> Any:
    """Work for a GPU always goes to Ray's driver, which sees only the GPUs that this run has locked."""
    if ray.address or (any(job.gpus) and usable_devices().number):
        return ray.call(function, job, build)
    ray.close()  # nothing else needs it, and it would compete for the cores
    return carry_out(function, job, build)
