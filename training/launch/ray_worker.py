"""What each of Ray Train's workers does: it joins the others, reads the job's inputs, and trains."""

import importlib
import os
import tempfile
from contextlib import nullcontext
from pathlib import Path

import ray
import torch
from ray.train._internal.utils import get_address_and_port
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import get_device

from bert_core.cluster.mailbox import PAUSABLE, REFUSAL, STEPPING, Mailbox
from bert_core.events import warn
from training.devices.capabilities import explained_failure
from training.jobs import WorkerJob
from training.launch.rendezvous import meet_in_file, meet_on_network

_STARTED = "started"


def run_rank(job: WorkerJob, threads: int) -> None:
    assert job.mailbox
    mailbox, is_first = Mailbox(job.mailbox), ray.train.get_context().get_world_rank() == 0
    device = _own_device(job.workers.device)
    _join_group(job, mailbox)
    torch.set_num_threads(min(threads, os.cpu_count() or 1))  # Ray would allow one
    with mailbox.connected() if is_first else nullcontext():
        if is_first:
            _note_start(mailbox)
        try:
            job.read_inputs()
            if is_first:
                mailbox.put(STEPPING, PAUSABLE)
            job.train(device)
            if is_first:
                mailbox.send_folder(job.folder)
        except Exception as error:
            # Another try would end the same way. Raising still frees the ranks that wait for this one,
            # and when Ray restarts them, they find the refusal and return.
            if failure := explained_failure(error):
                mailbox.put_failure(REFUSAL, failure)
            raise


def _own_device(kind: str) -> torch.device:
    """Returns this worker's device. Ray numbers only NVIDIA's GPUs, and shows a worker just one of any other kind."""
    device: torch.device = get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device if device.type == kind else torch.device(kind, 0)


def _join_group(job: WorkerJob, mailbox: Mailbox) -> None:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK=str(context.get_local_rank()))
    if job.workers.device == "hpu":  # Habana's backend is registered by its import
        for module in ("core", "distributed.hccl"):
            importlib.import_module(f"habana_frameworks.torch.{module}")
    if mailbox.is_on_s3:
        host, port = broadcast_from_rank_zero(get_address_and_port() if rank == 0 else None)
        os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
        meet_on_network(job.workers.device, job.settings.train)
    else:
        folder = broadcast_from_rank_zero(
            tempfile.mkdtemp(prefix="rendezvous-", dir=mailbox.url) if rank == 0 else None
        )
        meet_in_file(Path(folder, "workers"), rank, size, job.workers.device, job.settings.train)


def _note_start(mailbox: Mailbox) -> None:
    """Warns if this is a restart. The flow then stops watching for stalls until the workers have their data again."""
    if mailbox.get(_STARTED) is None:
        mailbox.put(_STARTED)
    else:
        mailbox.delete(STEPPING)
        size = ray.train.get_context().get_world_size()
        warn(f"A worker failed or the cluster changed. Ray has restarted the workers, {size} of them.")
