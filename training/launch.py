"""Runs training on Ray Train. Ray places and replaces the workers; checkpoints and results go through the store."""

import json
import math
import os
import pkgutil
import uuid
from contextlib import nullcontext
from typing import Any

import ray
import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from pydantic import TypeAdapter
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from bert_core import s3
from bert_core.errors import PipelineError
from bert_core.events import warn
from bert_core.hardware import ACCELERATORS
from bert_core.mailbox import Mailbox
from bert_core.manifest import Counters
from bert_core.ray_handle import return_to_user_home
from bert_core.ray_resources import wait_for
from training.devices import explained_failure
from training.jobs import METRICS, FinetuneJob, TrainJob

MAX_RESTARTS = 3
_REFUSAL, _STARTED = "refusal.json", "started"


def train_on_ray(job: TrainJob | FinetuneJob) -> Counters:
    assert job.mailbox
    mailbox, accelerator = Mailbox(job.mailbox), ACCELERATORS.get(job.workers.device)
    wait_for(*((accelerator.ray_resource, job.workers.number) if accelerator else ("CPU", 1)))
    # Workers may share a core: Ray would wait without end for cores that the cluster does not have.
    cores_each = ray.cluster_resources().get("CPU", 0) / job.workers.number
    resources = {"CPU": min(1, math.floor(cores_each * 100) / 100)}
    if accelerator:
        resources[accelerator.ray_resource] = 1
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": job.model_dump_json(), "threads": max(1, int(cores_each))},
        torch_config=TorchConfig(backend=accelerator.backend if accelerator else "gloo"),
        scaling_config=ScalingConfig(
            num_workers=job.workers.number,
            use_gpu="GPU" in resources,
            resources_per_worker=resources,
        ),
        run_config=RunConfig(
            name=uuid.uuid4().hex,  # Ray resumes whatever lies under a name; our own checkpoints decide instead
            storage_path=job.mailbox[len("s3://") :] if job.is_apart else job.mailbox,
            storage_filesystem=PyFileSystem(FSSpecHandler(s3.filesystem())) if job.is_apart else None,
            failure_config=FailureConfig(max_failures=MAX_RESTARTS, controller_failure_limit=MAX_RESTARTS),  # type: ignore[call-arg]
        ),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        mailbox.outcome(_REFUSAL)
        cause = str(error).strip().splitlines()[-1]
        raise PipelineError(
            f"Training failed {MAX_RESTARTS + 1} times, last with: {cause} Run again to resume."
        ) from error
    mailbox.outcome(_REFUSAL)
    if job.is_apart:
        mailbox.receive_folder(job.folder)
    return dict(json.loads((job.folder / METRICS).read_bytes()))


def _work(config: dict[str, Any]) -> None:
    return_to_user_home()
    job: TrainJob | FinetuneJob = TypeAdapter(TrainJob | FinetuneJob).validate_json(config["job"])
    assert job.mailbox
    mailbox, is_first = Mailbox(job.mailbox), ray.train.get_context().get_world_rank() == 0
    if mailbox.get(_REFUSAL):
        return
    torch.set_num_threads(min(config["threads"], os.cpu_count() or 1))  # Ray would allow one
    with mailbox.attended() if is_first else nullcontext():
        if is_first and mailbox.get(_STARTED) is not None:
            warn("A training worker failed, and Ray has restarted the workers.")
        elif is_first:
            mailbox.put(_STARTED)
        try:
            job.fetch(*job.inputs)
            pkgutil.resolve_name(job.ENTRY)(job, _own_device(job.workers.device))
            if is_first and job.is_apart:
                mailbox.send_folder(job.folder)
        except Exception as error:
            # Another try would end the same way. Raising still frees the ranks that wait for this one,
            # and when Ray restarts them, they find the refusal and return.
            if failure := explained_failure(error):
                mailbox.put_failure(_REFUSAL, failure)
            raise


def _own_device(kind: str) -> torch.device:
    """Ray takes every GPU for NVIDIA's. Any other is the only one that Ray lets this worker see."""
    device: torch.device = get_device()
    return device if device.type == kind else torch.device(kind, 0)
