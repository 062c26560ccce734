"""Runs training on Ray Train. Ray places and replaces the workers; checkpoints and results go through the store."""

import importlib
import json
import math
import os
import pkgutil
import tempfile
import uuid
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from pydantic import TypeAdapter
from ray.train import RunConfig, TrainingFailedError
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.v2.api.config import FailureConfig, ScalingConfig

from bert_core.cluster.mailbox import PAUSABLE, REFUSAL, STEPPING, Mailbox
from bert_core.cluster.private_ray import return_to_user_home
from bert_core.cluster.ray_resources import wait_for
from bert_core.errors import WorkersFailed
from bert_core.events import warn
from bert_core.hardware.devices import ACCELERATORS
from bert_core.storage.manifest import Counters
from training.devices.capabilities import explained_failure
from training.jobs import METRICS, FinetuneJob, TrainJob
from training.launch.ray_storage import s3_storage
from training.launch.rendezvous import backend_of, group_timeout, meet_in_file

MAX_RESTARTS = 3
RESIZE_SECONDS = 30
_STARTED = "started"


@dataclass
class _MeetingInAFile(TorchConfig):
    """Leaves the process group to `_work`. Ray's own would listen on every interface, with no authentication."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoProcessGroup


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


def train_on_ray(job: TrainJob | FinetuneJob) -> Counters:
    assert job.mailbox
    mailbox, accelerator, train = Mailbox(job.mailbox), ACCELERATORS.get(job.workers.device), job.settings.train
    most = job.workers.number
    least = min(train.min_workers or most, most)
    if accelerator:
        wait_for(accelerator.ray_resource, least, train.wait_minutes)
    else:
        wait_for("CPU", least if least < most else 1, train.wait_minutes)
    # A fixed number of workers may share cores: Ray would wait without end for those that the cluster does not have.
    cores_each = ray.cluster_resources().get("CPU", 0) / most
    resources = {"CPU": 1 if least < most else min(1, math.floor(cores_each * 100) / 100)}
    if accelerator:
        resources[accelerator.ray_resource] = 1
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": job.model_dump_json(), "threads": max(1, int(cores_each))},
        torch_config=(TorchConfig if job.shares_no_disk else _MeetingInAFile)(
            backend=backend_of(job.workers.device), timeout_s=math.ceil(group_timeout(train).total_seconds())
        ),
        scaling_config=ScalingConfig(
            num_workers=(least, most) if least < most else most,
            use_gpu="GPU" in resources,
            resources_per_worker=resources,
            elastic_resize_monitor_interval_s=RESIZE_SECONDS,
        ),
        run_config=RunConfig(
            name=uuid.uuid4().hex,  # Ray resumes whatever lies under a name; our own checkpoints decide instead
            storage_path=job.mailbox[len("s3://") :] if job.shares_no_disk else job.mailbox,
            storage_filesystem=s3_storage() if job.shares_no_disk else None,
            failure_config=FailureConfig(max_failures=MAX_RESTARTS, controller_failure_limit=MAX_RESTARTS),
        ),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        mailbox.outcome(REFUSAL)
        cause = str(error).strip().splitlines()[-1]
        raise WorkersFailed(f"Training failed {MAX_RESTARTS + 1} times, last with: {cause.rstrip('.')}.") from error
    mailbox.outcome(REFUSAL)
    if job.shares_no_disk:
        mailbox.receive_folder(job.folder)
    return dict(json.loads((job.folder / METRICS).read_bytes()))


def _work(config: dict[str, Any]) -> None:
    return_to_user_home()
    job: TrainJob | FinetuneJob = TypeAdapter(TrainJob | FinetuneJob).validate_json(config["job"])
    assert job.mailbox
    mailbox, context = Mailbox(job.mailbox), ray.train.get_context()
    is_first, size = context.get_world_rank() == 0, context.get_world_size()
    if mailbox.get(REFUSAL):
        return
    if not job.shares_no_disk:
        _join_group(job, Path(job.mailbox))
    torch.set_num_threads(min(config["threads"], os.cpu_count() or 1))  # Ray would allow one
    with mailbox.connected() if is_first else nullcontext():
        if is_first and mailbox.get(_STARTED) is not None:
            mailbox.delete(STEPPING)
            warn(f"A worker failed or the cluster changed. Ray has restarted the workers, {size} of them.")
        elif is_first:
            mailbox.put(_STARTED)
        try:
            job.read_inputs()
            if is_first:
                mailbox.put(STEPPING, PAUSABLE)
            pkgutil.resolve_name(job.ENTRY)(job, _own_device(job.workers.device))
            if is_first and job.shares_no_disk:
                mailbox.send_folder(job.folder)
        except Exception as error:
            # Another try would end the same way. Raising still frees the ranks that wait for this one,
            # and when Ray restarts them, they find the refusal and return.
            if failure := explained_failure(error):
                mailbox.put_failure(REFUSAL, failure)
            raise


def _join_group(job: TrainJob | FinetuneJob, mailbox: Path) -> None:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    if job.workers.device == "hpu":  # Habana's backend is registered by its import, and reads these variables
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK=str(context.get_local_rank()))
        for module in ("core", "distributed.hccl"):
            importlib.import_module(f"habana_frameworks.torch.{module}")
    folder = broadcast_from_rank_zero(tempfile.mkdtemp(prefix="rendezvous-", dir=mailbox) if rank == 0 else None)
    meet_in_file(Path(folder, "workers"), rank, size, job.workers.device, job.settings.train)


def _own_device(kind: str) -> torch.device:
    """Ray takes every GPU for NVIDIA's. Any other is the only one that Ray lets this worker see."""
    device: torch.device = get_device()
    return device if device.type == kind else torch.device(kind, 0)
