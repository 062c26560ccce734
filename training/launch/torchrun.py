"""Runs training as one of the processes that torchrun has started."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from bert_core.hardware.devices import ACCELERATORS, Workers, require_gpu_if_needed
from bert_core.settings import TrainSettings
from bert_core.storage.manifest import Counters
from training.devices.capabilities import best_device, explained_failure
from training.jobs import METRICS, WorkerJob
from training.launch.rendezvous import meet_in_file, meet_on_network

LONGEST_WAIT = timedelta(days=7)
"""The other ranks wait this long for a job from the first, which may itself be waiting for another run's lock."""


class WorkerGroup:
    """The first rank leads: it holds the output's lock, and tells the others the job, or that there is none."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.is_first = dist.get_rank() == 0
        self.workers = Workers(dist.get_world_size(), device.type)
        self._patient_group = dist.new_group(backend="gloo", timeout=LONGEST_WAIT)

    def lead(self, job: WorkerJob) -> Counters:
        """Sends the job to the other ranks, trains with them, and returns the metrics."""
        job.read_inputs()  # a damaged input is then reported by this rank, and not as the loss of another
        self._broadcast(type(job).__name__)
        self._broadcast(job.model_dump_json())
        self._train(job)
        return dict(json.loads((job.folder / METRICS).read_bytes()))

    def dismiss(self) -> None:
        """Tells the other ranks that no more jobs will come."""
        self._broadcast()

    def follow(self) -> None:
        """Trains on each job that the first rank sends, until it dismisses the group."""
        classes = {each.__name__: each for each in WorkerJob.__subclasses__()}
        while name := self._broadcast():
            self._train(classes[name].model_validate_json(self._broadcast()))

    def _train(self, job: WorkerJob) -> None:
        try:
            job.train(self.device)
        except Exception as error:
            raise (explained_failure(error) or error) from None

    def _broadcast(self, text: str = "") -> str:
        """Returns the first rank's text on every rank. `broadcast_object_list` would unpickle data off the network."""
        own = torch.tensor(list(text.encode()), dtype=torch.uint8)
        dist.broadcast(length := torch.tensor(len(own)), 0, self._patient_group)
        if not length:
            return ""
        data = own if self.is_first else torch.empty(int(length), dtype=torch.uint8)
        dist.broadcast(data, 0, self._patient_group)
        return bytes(data.numpy()).decode()


@contextmanager
def joined(train: TrainSettings, folder: str | None) -> Iterator[WorkerGroup]:
    """Joins the other workers in `folder`, or if the user has started torchrun, at the address that it names."""
    device = torch.device("cpu") if train.device == "cpu" else best_device()
    require_gpu_if_needed(train, device.type != "cpu", "this machine")
    if device.type in ACCELERATORS:
        device = torch.device(device.type, int(os.environ["LOCAL_RANK"]))
        torch.accelerator.set_device_index(device)
    if folder:
        # Nothing listens at this address. torchrun draws the port anew for each group, so it names the group.
        file = Path(folder, f"workers-{os.environ['MASTER_ADDR']}-{os.environ['MASTER_PORT']}")
        meet_in_file(file, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), device.type, train)
    else:
        meet_on_network(device.type, train)
    yield WorkerGroup(device)
    dist.destroy_process_group()  # not after a failure, when it would wait for the others
