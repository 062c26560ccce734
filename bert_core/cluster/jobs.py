"""Jobs are the units of work that the flow sends to Ray. Each travels as JSON, and runs wherever it arrives."""

import json
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter

from bert_core.cluster.inputs import dump_for_remote_cluster, inputs_in
from bert_core.storage import s3
from bert_core.storage.store import Spec, Store

_IN_STORE = "path in the store"


class Job(BaseModel):
    """A subclass declares the job's arguments as fields, and does the work in `run`."""

    store: Store | None = None
    mailbox: str | None = None
    """The handle on Ray sets this URL, through which the job's processes talk to the flow."""

    def run(self) -> Any:
        """Does the work, and returns a value that JSON can hold."""
        raise NotImplementedError

    @property
    def stall_seconds(self) -> float | None:
        """Once the job takes training steps, it is ended if it sends no event for this long."""
        return None

    @property
    def gpus(self) -> tuple[int, int]:
        """The job needs at least the first number of GPUs and can use the second, on a machine that has any."""
        return 0, 0

    def read_inputs(self) -> None:
        """Fetches and verifies every `Input` of the job now, so that later reads take no time."""
        for each in inputs_in(self):
            each.read()


class DevicesJob(Job):
    """Finds the accelerators that the cluster has or can grow to, and returns the fields of `Devices`."""

    def run(self) -> Any:
        from bert_core.cluster.ray_resources import cluster_devices

        return cluster_devices()


class Build(NamedTuple):
    """Names the output that a job fills. The job's own process publishes it, so the flow may go away meanwhile."""

    spec: Spec
    resume: bool = False


def carry_out(job: Job, build: Build | None = None) -> Any:
    """Runs the job in this process. Returns the job's result, or with a `build`, the key of the published output."""
    if not build:
        return job.run()
    assert job.store
    return job.store.build(build.spec, lambda folder: job.run(), resume=build.resume).manifest.key


def write_request(job: Job, build: Build | None) -> bytes:
    """Serializes a job for the driver.

    A mailbox on S3 means that the driver shares no disk with us. Then paths in the store become relative,
    since the cluster has its cache of the store elsewhere.
    """
    remote_store = job.store if s3.is_url(job.mailbox or "") else None

    def encode(path: Path) -> object:
        if remote_store and path.is_relative_to(remote_store.root):
            return {_IN_STORE: str(path.relative_to(remote_store.root))}
        return str(path)

    request = {
        "class": f"{type(job).__module__}.{type(job).__qualname__}",
        "job": dump_for_remote_cluster(job, remote_store) if remote_store else job.model_dump(),
        "build": TypeAdapter(Build | None).dump_python(build),
    }
    return json.dumps(request, default=encode).encode()


def read_request(request: bytes, cache: Path | None) -> tuple[Job, Build | None]:
    """Reverses `write_request`. `cache` is this machine's cache of a store on S3."""

    def decode(fields: dict[str, Any]) -> object:
        return cache / fields[_IN_STORE] if cache and _IN_STORE in fields else fields

    fields = json.loads(request, object_hook=decode)
    job = pkgutil.resolve_name(fields["class"]).model_validate(fields["job"])
    return job, TypeAdapter(Build | None).validate_python(fields["build"])
