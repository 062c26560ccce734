"""Runs training as one of the processes that torchrun has started."""

import json
import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from pydantic import TypeAdapter

from bert_core.hardware import ACCELERATORS, Workers, require_gpu_if_needed
from bert_core.manifest import Counters
from bert_core.settings import TrainSettings
from training.devices import best_device, explained_failure
from training.jobs import METRICS, FinetuneJob, TrainJob

LONGEST_WAIT = timedelta(days=7)
"""For the first rank, which verifies all shards and may wait for another run's lock. NCCL would allow ten minutes."""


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
        self._shared(None)

    def follow(self) -> None:
        while text := self._shared(None):
            self._train(TypeAdapter(TrainJob | FinetuneJob).validate_json(text))

    def _train(self, job: TrainJob | FinetuneJob) -> None:
        try:
            pkgutil.resolve_name(job.ENTRY)(job, self.device)
        except Exception as error:
            raise (explained_failure(error) or error) from None

    def _shared(self, text: str | None) -> str | None:
        box = [text]
        dist.broadcast_object_list(box, 0, self._patient, torch.device("cpu"))
        return box[0]


@contextmanager
def joined(train: TrainSettings) -> Iterator[Group]:
    device = torch.device("cpu") if train.device == "cpu" else best_device()
    require_gpu_if_needed(train, device.type != "cpu", "this machine")
    if accelerator := ACCELERATORS.get(device.type):
        device = torch.device(device.type, int(os.environ["LOCAL_RANK"]))
        torch.accelerator.set_device_index(device)
    dist.init_process_group(accelerator.backend if accelerator else "gloo")
    yield Group(device)
    dist.destroy_process_group()  # not after a failure, when it would wait for the others
