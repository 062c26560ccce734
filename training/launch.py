"""Runs `pretrain` on Ray Train. Ray places and replaces the workers; checkpoints and results go through the store."""

import json
import math
import os
import uuid
from contextlib import nullcontext
from typing import Any

import ray
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from bert_core.errors import ERRORS_BY_NAME, PipelineError, UserError, explained
from bert_core.events import EventFile, listening, warn
from bert_core.files import write_json
from bert_core.hardware import ACCELERATORS
from training.jobs import TrainJob

MAX_RESTARTS = 3
_REFUSAL = "refusal.json"
_OUT_OF_MEMORY = UserError(
    "A GPU ran out of memory. Lower train.micro_batch_tokens, raise train.zero_stage or set "
    "train.activation_checkpointing=true. The run resumes with the same result."
)


def train_on_ray(job: TrainJob) -> None:
    assert job.events_file
    scratch = job.events_file.parent
    # Workers may share a core: Ray would wait without end for cores that the cluster does not have.
    cores_each = ray.cluster_resources().get("CPU", 0) / job.workers.number
    accelerator = ACCELERATORS.get(job.workers.device)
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
            storage_path=str(scratch),
            failure_config=FailureConfig(max_failures=MAX_RESTARTS, controller_failure_limit=MAX_RESTARTS),  # type: ignore[call-arg]
        ),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        cause = str(error).strip().splitlines()[-1]
        raise PipelineError(
            f"Training failed {MAX_RESTARTS + 1} times, last with: {cause} Run again to resume."
        ) from error
    if (scratch / _REFUSAL).exists():
        name, message = json.loads((scratch / _REFUSAL).read_bytes())
        raise ERRORS_BY_NAME[name](message)


def _work(config: dict[str, Any]) -> None:
    from training.pretrain import pretrain  # the driver and Ray's controller have no use for transformers

    job = TrainJob.model_validate_json(config["job"])
    assert job.events_file
    is_first = ray.train.get_context().get_world_rank() == 0
    started, refusal = job.events_file.with_name("started"), job.events_file.with_name(_REFUSAL)
    if refusal.exists():
        return
    torch.set_num_threads(min(config["threads"], os.cpu_count() or 1))  # Ray would allow one
    with listening(EventFile(job.events_file).write) if is_first else nullcontext():
        if is_first and started.exists():
            warn("A training worker failed, and Ray has restarted the workers.")
        elif is_first:
            started.touch()
        try:
            pretrain(job, _own_device(job.workers.device))
        except Exception as error:
            # Another try would end the same way. Raising still frees the ranks that wait for this one,
            # and when Ray restarts them, they find the refusal and return.
            if failure := _OUT_OF_MEMORY if isinstance(error, torch.OutOfMemoryError) else explained(error):
                write_json(refusal, [type(failure).__name__, str(failure)])
            raise


def _own_device(kind: str) -> torch.device:
    """Ray takes every GPU for NVIDIA's. Any other is the only one that Ray lets this worker see."""
    device: torch.device = get_device()
    return device if device.type == kind else torch.device(kind, 0)
