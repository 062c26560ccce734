"""Runs training on Ray Train, which places and replaces the workers. Checkpoints and results go through the store.

Ray's driver and Ray Train's controller both import this module, so it leaves torch to `ray_worker`.
"""

import gc
import json
import math
import time
import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray
from ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator import get_or_create_autoscaling_coordinator
from ray.train import RunConfig, TrainingFailedError
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.config import FailureConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from bert_core.cluster.mailbox import REFUSAL, Mailbox
from bert_core.cluster.ray_isolation import return_to_user_home
from bert_core.cluster.ray_resources import wait_for
from bert_core.errors import WorkersFailed
from bert_core.hardware.devices import ACCELERATORS
from bert_core.processes.threads import start_thread
from bert_core.storage.manifest import Counters
from training.launch.ray_storage import s3_storage

if TYPE_CHECKING:
    from bert_core.settings import Settings
    from training.jobs import WorkerJob

MAX_RESTARTS = 3
RESIZE_SECONDS = 30
UNUSED_CALLBACKS = ("DatasetsCallback", "PlacementGroupCleanerCallback")
"""Each would start a process. We use no Ray Data, and Ray frees a failed job's resources when its driver ends."""


class _Trainer(DataParallelTrainer):
    """Ray's TorchTrainer adds only the process group to this, and imports torch in two more processes to do so."""

    def _create_default_callbacks(self) -> list[Any]:
        return [each for each in super()._create_default_callbacks() if type(each).__name__ not in UNUSED_CALLBACKS]


class _SharedGpus(Backend):
    """Lets each worker see all the run's GPUs on its machine, as NCCL requires."""

    share_cuda_visible_devices = True


@dataclass
class _SharedGpusConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


def train_on_ray(job: "WorkerJob") -> Counters:
    """Returns the metrics that the first rank has left in the job's folder."""
    from training.jobs import METRICS

    assert job.mailbox
    mailbox = Mailbox(job.mailbox)
    get_or_create_autoscaling_coordinator()  # the controller needs this actor, and the two can start side by side
    scaling = _wait_for_workers(job)
    threads = max(1, int(ray.cluster_resources().get("CPU", 0) / job.workers.number))
    trainer = _Trainer(
        _work,
        train_loop_config={"class": type(job), "job": job.model_dump_json(), "threads": threads},
        backend_config=_SharedGpusConfig(),
        scaling_config=scaling,
        run_config=RunConfig(
            name=uuid.uuid4().hex,  # Ray resumes whatever lies under a name, but our own checkpoints must decide
            storage_path=mailbox.url[len("s3://") :] if mailbox.is_on_s3 else mailbox.url,
            storage_filesystem=s3_storage() if mailbox.is_on_s3 else None,
            failure_config=FailureConfig(max_failures=MAX_RESTARTS, controller_failure_limit=MAX_RESTARTS),
        ),
    )
    preloading = start_thread(_preload_evaluation, job.settings)
    try:
        trainer.fit()
    except TrainingFailedError as error:
        mailbox.outcome(REFUSAL)
        cause = str(error).strip().splitlines()[-1]
        raise WorkersFailed(f"Training failed {MAX_RESTARTS + 1} times, last with: {cause.rstrip('.')}.") from error
    mailbox.outcome(REFUSAL)
    preloading.join()
    mailbox.receive_folder(job.folder)
    return dict(json.loads((job.folder / METRICS).read_bytes()))


def _wait_for_workers(job: "WorkerJob") -> ScalingConfig:
    """Waits until the cluster has room for the fewest workers that the job accepts, and returns what each takes."""
    train, most = job.settings.train, job.workers.number
    least = min(train.min_workers or most, most)
    is_elastic = least < most
    resources: dict[str, float] = {"CPU": 1}
    if accelerator := ACCELERATORS.get(job.workers.device):
        wait_for(accelerator.ray_resource, least, train.wait_minutes)
        resources[accelerator.ray_resource] = 1
    else:
        wait_for("CPU", least if is_elastic else 1, train.wait_minutes)
    if not is_elastic:  # these workers share cores if they must, or Ray would wait for more without end
        resources["CPU"] = min(1, math.floor(ray.cluster_resources().get("CPU", 0) / most * 100) / 100)
    return ScalingConfig(
        num_workers=(least, most) if is_elastic else most,
        use_gpu="GPU" in resources,
        resources_per_worker=resources,
        elastic_resize_monitor_interval_s=RESIZE_SECONDS,
    )


def _work(config: dict[str, Any]) -> None:
    return_to_user_home()
    job = config["class"].model_validate_json(config["job"])
    if Mailbox(job.mailbox).get(REFUSAL):  # Ray has restarted the workers after a failure that would only repeat
        return
    gc.set_threshold(50_000)  # at the default, collections take a fifth of the time that torch needs to load
    from training.launch.ray_worker import run_rank

    run_rank(job, config["threads"])


def _preload_evaluation(settings: "Settings") -> None:
    """Imports torch while the workers start, if the driver of this embedded Ray is to evaluate the model next."""
    is_next = settings.reaches("evaluate") and settings.evaluate.tasks and not settings.is_finetuning
    if is_next and not settings.ray_address:
        time.sleep(2)  # until then, the controller needs the cores
        import training.evaluation.finetune  # noqa: F401
