"""A request for work on Ray, as JSON, and how it is carried out wherever it arrives."""

import inspect
import json
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter

from bert_core.storage import s3
from bert_core.storage.store import Spec, Store

_IN_STORE = "path in the store"


class Job(BaseModel):
    """The base of what a function on Ray is given."""

    store: Store | None = None
    mailbox: str | None = None
    """Where processes other than the driver leave their events."""

    @property
    def shares_no_disk(self) -> bool:
        """Whether the machines have no folder in common but S3."""
        return s3.is_url(self.mailbox or "")

    @property
    def stall_seconds(self) -> float | None:
        """How long it may be silent, once it is stepping."""
        return None

    @property
    def gpus(self) -> tuple[int, int]:
        """The least GPUs that it needs and the most that it can use, on a machine that has any."""
        return 0, 0

    def fetch(self, *paths: Path) -> None:
        """Brings files and folders of the store onto this machine, verified. With a shared disk the flow has."""
        if self.store and self.shares_no_disk:
            self.store.fetch(paths, verify=True)


class Build(NamedTuple):
    """The output that a job fills. Whoever runs the job publishes it, so the flow may go away meanwhile."""

    spec: Spec
    resume: bool = False


def carry_out(function: str, job: Job, build: Build | None) -> Any:
    """Calls `module:name` on `job`."""
    work = pkgutil.resolve_name(function)
    if not build:
        return work(job)
    assert job.store
    return job.store.build(build.spec, lambda folder: work(job), resume=build.resume).manifest.key


def write_request(function: str, job: Job, build: Build | None) -> bytes:
    """For machines that are apart, paths in the store are relative: each has its cache where it likes."""

    def plain(path: Path) -> object:
        if job.shares_no_disk and job.store and path.is_relative_to(job.store.root):
            return {_IN_STORE: str(path.relative_to(job.store.root))}
        return str(path)

    request = {"function": function, "job": job.model_dump(), "build": build and TypeAdapter(Build).dump_python(build)}
    return json.dumps(request, default=plain).encode()


def read_request(request: bytes, cache: Path | None) -> tuple[str, Job, Build | None]:
    def placed(fields: dict[str, Any]) -> object:
        return cache / fields[_IN_STORE] if cache and _IN_STORE in fields else fields

    fields = json.loads(request, object_hook=placed)
    job_type = inspect.signature(pkgutil.resolve_name(fields["function"])).parameters["job"].annotation
    build = fields["build"] and TypeAdapter(Build).validate_python(fields["build"])
    return fields["function"], TypeAdapter(job_type).validate_python(fields["job"]), build
