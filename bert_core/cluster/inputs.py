"""References to the files that a job reads. They are fetched and verified on the machine that reads them."""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    WrapSerializer,
    model_serializer,
    model_validator,
)

from bert_core.errors import UserError
from bert_core.files import file_digest, files_under, json_digest
from bert_core.hub import model_files
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, Store

TRUST_SECONDS = 3600
"""Verified files that have not been touched are hashed again only after this long."""


class Input(BaseModel, frozen=True):
    """A file or a folder, either in an output of the store or the user's own.

    A field of this type also accepts a plain path, or a list of files.
    """

    path: Path
    """Only `read` and `files` make sure that the content is there and whole."""
    names: list[str] | None = None
    """These are the files' paths, relative to `path`. None stands for all files that are there."""
    digest: str | None = None
    """This identifies the content. For a user's own file, it is the SHA-256 that the file must have."""
    output: Path | None = None
    """A stored input consists of those files in this output's folder whose names start with `prefix`."""
    prefix: str = ""
    store: Store | None = None

    @classmethod
    def of(cls, output: Output, name: str = "") -> Self:
        """Refers to a whole output, or to the file or folder `name` in it."""
        prefix = f"{name.rstrip('/')}/" if name else ""
        if not output.entries(prefix):  # it is a file
            prefix = name
        path = output.folder / name
        url = output.remote.url.rsplit("/", 2)[0] if output.remote else None  # an output lies at STORE/KIND/KEY
        return cls(
            path=path,
            names=[str(file.relative_to(path)) for file in output.paths(prefix) if file.is_relative_to(path)],
            digest=output.digest(prefix),
            output=output.folder,
            prefix=prefix,
            store=Store(output.folder.parents[1], url),
        )

    @property
    def is_stored(self) -> bool:
        return self.store is not None

    def read(self) -> Path:
        """Returns the path, once a stored input is on this machine and verified. Raises DamagedOutput if it fails."""
        if self.store and self.output:
            self._verify_once(self.store, self.output)
        return self.path

    def files(self) -> list[Path]:
        """Reads the input, and lists its files."""
        self.read()
        return self._paths()

    def copied_into(self, store: Store) -> Self:
        """Copies the user's file, or the files that make up the user's model, and refers to the copy."""
        if self.digest:
            files, digests = {"data": self.path}, {self.path: self.digest}
            spec = Spec("file", 2, inputs={"copy of": self.digest})
        else:
            files = {file.relative_to(self.path).as_posix(): file for file in model_files(self.path)}
            digests = store.digests_of(files.values())
            spec = Spec("model", 2, inputs={name: digests[file] for name, file in files.items()})

        def copy(folder: Path) -> Counters:
            for name, file in files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(file, folder / name)
                if file_digest(folder / name) != digests[file]:
                    raise UserError(f"{file} changed during the run. Run again once it is fully written.")
            return {}

        return self.of(store.build(spec, copy), "data" if self.digest else "")

    def _paths(self) -> list[Path]:
        if self.names is not None:
            return [self.path / name for name in self.names]
        return files_under(self.path) if self.path.is_dir() else [self.path]

    def _verify_once(self, store: Store, output: Path) -> None:
        """Lets one process download and hash the files, while the others wait and then find its note.

        The note of each prefix holds the files' stamp and the time at which they were verified.
        """
        (locks := output.parent / ".locks").mkdir(parents=True, exist_ok=True)
        with (locks / f"{output.name}.verified").open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            notes = {}
            with suppress(ValueError):  # the file is new, or its writer was killed
                notes = json.load(file)
            stamp, verified_at = notes.get(self.prefix, ("", 0))
            if stamp == self._stamp() and time.time() - verified_at <= TRUST_SECONDS:
                return
            store.get(output.parent.name, output.name).read(self.prefix)
            file.truncate(0)
            json.dump(notes | {self.prefix: (self._stamp(), time.time())}, file)

    def _stamp(self) -> str | None:
        """Returns a value that changes with the expected content and with any write. A missing file gives None."""
        with suppress(FileNotFoundError):
            files = [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in map(os.stat, self._paths())]
            return json_digest([self.digest, files])
        return None

    @model_validator(mode="before")
    @classmethod
    def _accept_paths(cls, given: Any) -> Any:
        if isinstance(given, list):
            folder = os.path.commonpath([Path(file).parent for file in given] or [Path()])
            return {"path": folder, "names": [os.path.relpath(file, folder) for file in given]}
        return {"path": given} if isinstance(given, Path | str) else given

    @model_serializer(mode="wrap")
    def _serialize(self, serialize: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        """Writes the stored copy in place of this input, if `dump_for_remote_cluster` has made one."""
        return serialize(info.context.get(id(self), self) if info.context else self)


def _unless_remote(folder: Path | None, serialize: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
    return serialize(folder) if info.context is None else None


UsersFolder = Annotated[Path | None, WrapSerializer(_unless_remote)]
"""A job may write to this folder of the flow's machine. On a cluster with no shared disk, it finds None instead."""


def inputs_in(value: object) -> Iterator[Input]:
    """Yields every `Input` in a model's fields, however deep it lies in lists and other models."""
    if isinstance(value, Input):
        yield value
    elif isinstance(value, BaseModel | list):
        for member in value if isinstance(value, list) else dict(value).values():
            yield from inputs_in(member)


def dump_for_remote_cluster(job: BaseModel, store: Store) -> dict[str, Any]:
    """Returns the job's fields for a cluster that shares only the store with us, and cannot see the user's files.

    Those inputs are copied into the store first. Pydantic's context then tells each of them what replaces it.
    """
    return job.model_dump(context={id(each): each.copied_into(store) for each in inputs_in(job) if not each.is_stored})
