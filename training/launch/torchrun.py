"""Runs training as one of the processes that torchrun has started."""

import json
import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from pydantic import TypeAdapter

from bert_core.hardware.devices import ACCELERATORS, Workers, require_gpu_if_needed
from bert_core.settings import TrainSettings
from bert_core.storage.manifest import Counters
from training.devices.capabilities import best_device, explained_failure
from training.jobs import METRICS, FinetuneJob, TrainJob
from training.launch.rendezvous import backend_of, group_timeout, meet_in_file

LONGEST_WAIT = timedelta(days=7)
"""For the first rank, which verifies all shards and may wait for another run's lock."""


class Group:
    """The first rank leads: it holds the output's lock, and tells the others the job, or that there is none."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.is_first = dist.get_rank() == 0
        self.workers = Workers(dist.get_world_size(), device.type)
        self._patient = dist.new_group(backend="gloo", timeout=LONGEST_WAIT)

    def lead(self, job: TrainJob | FinetuneJob) -> Counters:
        self._shared(job.model_dump_json())
        self._train(job)
        return dict(json.loads((job.folder / METRICS).read_bytes()))

    def dismiss(self) -> None:
        self._shared()

    def follow(self) -> None:
        while text := self._shared():
            self._train(TypeAdapter(TrainJob | FinetuneJob).validate_json(text))

    def _train(self, job: TrainJob | FinetuneJob) -> None:
        try:
            job.read_inputs()
            pkgutil.resolve_name(job.ENTRY)(job, self.device)
        except Exception as error:
            raise (explained_failure(error) or error) from None

    def _shared(self, text: str = "") -> str:
        """The first rank's text, on every rank. `broadcast_object_list` would unpickle what comes off the network."""
        own = torch.tensor(list(text.encode()), dtype=torch.uint8)
        dist.broadcast(length := torch.tensor(len(own)), 0, self._patient)
        if not length:
            return ""
        dist.broadcast(data := own if self.is_first else torch.empty(int(length), dtype=torch.uint8), 0, self._patient)
        return bytes(data.numpy()).decode()


@contextmanager
def joined(train: TrainSettings, folder: str | None) -> Iterator[Group]:
    """The workers meet in `folder`. Under a torchrun of the user's there is none, and they meet where that says."""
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
        dist.init_process_group(backend_of(device.type), timeout=group_timeout(train))
    yield Group(device)
    dist.destroy_process_group()  # not after a failure, when it would wait for the others
