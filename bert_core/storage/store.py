"""The store keeps the stages' outputs. Each is an immutable folder, named by a hash of all that decides its content."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bert_core.errors import DamagedOutput
from bert_core.events import warn
from bert_core.files import file_digest, files_under, flush_to_disk, json_digest, locked, write_json, write_text
from bert_core.storage.copier import in_parallel
from bert_core.storage.kinds import IRREPLACEABLE
from bert_core.storage.manifest import DAMAGED_MANIFEST, MANIFEST, Counters, FileEntry, Manifest
from bert_core.storage.remote import RemoteFolder
from bert_core.storage.set_aside import contents_of, set_aside, users_files

Builder = Callable[[Path], Counters]
"""A builder fills the folder that it is given, and returns the counters for its manifest."""
PARALLEL_FETCHES = 8
SETTLING_SECONDS = 2
"""Some file systems' clocks are this coarse, so a younger file can change again and keep its times."""
USES = "uses"
"""This counter holds the digests, by `kind/key`, of the other outputs that an output cannot be used without."""


@dataclass(frozen=True)
class Spec:
    """Everything that decides an output's content. Raise `version` when new code gives another result."""

    kind: str
    version: int
    settings: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return json_digest([self.kind, self.version, self.settings, self.inputs])[:20]


@dataclass(frozen=True)
class Output:
    """A finished folder in the store, or a checkpoint, with the manifest of its files."""

    folder: Path
    manifest: Manifest
    remote: RemoteFolder | None = None
    """With a store on S3, the output lies there, and `folder` is a cache that is filled as files are read."""

    @classmethod
    def open(cls, folder: Path) -> "Output":
        """Raises DamagedOutput unless the files match the manifest. Only those with a new time are hashed."""
        if not (manifest := Manifest.find(folder / MANIFEST)):
            raise DamagedOutput(f"{folder} is damaged: it has no readable manifest")
        for entry in manifest.files:
            if damage := entry.damage(folder / entry.path):
                raise DamagedOutput(f"{folder} is damaged: {damage}")
        return cls(folder, manifest)

    @classmethod
    def open_remote(cls, folder: Path, remote: RemoteFolder) -> "Output":
        """Raises DamagedOutput unless the objects on S3 are those that the manifest lists."""
        output, etags = cls(folder, remote.manifest(), remote), remote.etags()
        for entry in output.manifest.files:
            if etags.get(entry.path) != entry.etag:  # Only its bytes can tell a damaged object from a copied one.
                output._fetch(entry, always=True)
        write_text(folder / MANIFEST, output.manifest.to_json())
        return output

    @classmethod
    def find(cls, folder: Path) -> "Output | None":
        with suppress(DamagedOutput):
            return cls.open(folder)
        return None

    @property
    def counters(self) -> Counters:
        return self.manifest.counters

    @property
    def location(self) -> str:
        return self.remote.url if self.remote else str(self.folder)

    @property
    def as_used(self) -> dict[str, str]:
        """Returns this output's entry for the `USES` counter of another."""
        return {f"{self.manifest.kind}/{self.manifest.key}": self.digest()}

    def entries(self, prefix: str = "") -> list[FileEntry]:
        return [entry for entry in self.manifest.files if entry.path.startswith(prefix)]

    def digest(self, prefix: str = "") -> str:
        """Identifies the content of the files whose paths start with `prefix`."""
        return json_digest([(entry.path.removeprefix(prefix), entry.sha256) for entry in self.entries(prefix)])

    def paths(self, prefix: str = "") -> list[Path]:
        return [self.folder / entry.path for entry in self.entries(prefix)]

    def verify(self, prefix: str = "") -> None:
        """Raises DamagedOutput unless every byte is as the manifest says. It changes nothing."""
        for entry in self.entries(prefix):
            if damage := entry.damage(self.folder / entry.path, read=True):
                raise DamagedOutput(f"{self.folder} is damaged: {damage}")

    def read(self, prefix: str = "") -> list[Path]:
        """Verifies and returns the files whose paths start with `prefix`. Damage marks the output for rebuilding."""
        if self.remote:
            list(in_parallel(self._fetch, self.entries(prefix), PARALLEL_FETCHES))
            return self.paths(prefix)
        try:
            self.verify(prefix)
        except DamagedOutput:
            with suppress(FileNotFoundError):
                (self.folder / MANIFEST).rename(self.folder / DAMAGED_MANIFEST)
            raise
        return self.paths(prefix)

    def read_file(self, name: str) -> Path:
        (path,) = self.read(name)
        return path

    def read_folder(self, name: str) -> Path:
        self.read(f"{name}/")
        return self.folder / name

    def _fetch(self, entry: FileEntry, *, always: bool = False) -> None:
        """Downloads a file unless the cache has it whole. A file that the user may have edited is set aside first."""
        assert self.remote
        damage = entry.damage(file := self.folder / entry.path, read=True)
        if damage and file.is_file() and self.folder.parent.name in IRREPLACEABLE:
            set_aside(self.folder.parents[2], self.folder, [file], f"{file} differs from the store's.")
        if damage or always:
            self.remote.fetch(entry, file)


def outputs_in(folder: Path) -> list[Output]:
    """Lists the outputs of one kind without checking their files. With a store on S3, only manifests may be here."""
    return [Output(each, manifest) for each in folder.glob("*") if (manifest := Manifest.last_written(each))]


def discard(folder: Path) -> None:
    """Deletes an output. The manifest goes first, so that what an interruption leaves does not claim to be whole."""
    with suppress(FileNotFoundError):
        (folder / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder)


def partial_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.partial")


def publish(folder: Path, spec: Spec, builder: Builder, *, resume: bool = False) -> Output:
    """Builds an output beside `folder` and renames it. With `resume`, the builder finds what a broken attempt left."""
    partial = partial_of(folder)
    if not resume:
        shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True, exist_ok=True)
    try:
        counters = builder(partial)
    except Exception:
        if not resume:  # The half-built folder is of no use, and may be what fills the disk.
            shutil.rmtree(partial, ignore_errors=True)
        raise
    if resume:
        for leftover in partial.rglob(".*.tmp"):
            leftover.unlink()
    files = [path for path in files_under(partial) if path != partial / MANIFEST]
    for path in files:
        flush_to_disk(path)
    manifest = Manifest(
        kind=spec.kind,
        version=spec.version,
        key=spec.key,
        settings=spec.settings,
        inputs=spec.inputs,
        counters=counters,
        files=[FileEntry.of(path, path.relative_to(partial).as_posix()) for path in files],
    )
    write_text(partial / MANIFEST, manifest.to_json())
    discard(folder)
    partial.rename(folder)
    return Output.open(folder)


@dataclass(frozen=True)
class Store:
    root: Path
    url: str | None = None
    """If set, the store is on S3, and `root` is this machine's cache of it."""

    def folder(self, kind: str, key: str) -> Path:
        return self.root / kind / key

    def checkpoints(self, train_key: str) -> Path:
        return self.folder("train", f"{train_key}.checkpoints")

    def get(self, kind: str, key: str) -> Output:
        """Raises DamagedOutput unless the output is whole, and so is every output that it uses."""
        folder, remote = self.folder(kind, key), self._remote(kind, key)
        output = Output.open_remote(folder, remote) if remote else Output.open(folder)
        self._check_uses(output)
        return output

    def counters(self, kind: str, key: str | None) -> Counters:
        """Returns an output's counters without checking its files. They are empty if this machine has no manifest."""
        manifest = Manifest.find(self.folder(kind, key) / MANIFEST) if key else None
        return manifest.counters if manifest else {}

    def find(self, spec: Spec) -> Output | None:
        with suppress(DamagedOutput):
            return self.get(spec.kind, spec.key)
        return None

    def build(self, spec: Spec, builder: Builder, *, resume: bool = False) -> Output:
        """Returns the output of `spec`, and builds it first unless a whole one exists."""
        folder = self.folder(spec.kind, spec.key)
        with locked(folder):
            remote = self._remote(spec.kind, spec.key)
            if remote and (found := self.find(spec)):
                return found
            try:
                output = Output.open(folder)  # With a store on S3, a whole local copy only needs sending.
                self._check_uses(output)
                if remote:
                    output.read()
            except DamagedOutput as damage:
                if folder.exists():
                    warn(f"{damage}. Rebuilding the {spec.kind} output.")
                    self._save_from_rebuilding(folder)
                output = publish(folder, spec, builder, resume=resume)
            if remote:
                remote.put(folder, output.manifest)
            return self.get(spec.kind, spec.key) if remote else output

    def url_of(self, path: Path) -> str:
        assert self.url
        return f"{self.url.rstrip('/')}/{path.relative_to(self.root).as_posix()}"

    def nearest(self, path: Path) -> str:
        """Returns a file's path, or its URL if it is only on S3, where a part can be read without fetching it all."""
        return self.url_of(path) if self.url and path.is_relative_to(self.root) and not path.exists() else str(path)

    def _save_from_rebuilding(self, folder: Path) -> None:
        """Sets aside the files that the user changed, or all files of an irreplaceable output such as a model."""
        is_irreplaceable = folder.parent.name in IRREPLACEABLE
        files = files_under(folder) if is_irreplaceable and contents_of(folder) else users_files(folder)
        set_aside(self.root.parent, folder, files, "What was there is not deleted.")

    def _remote(self, kind: str, key: str) -> RemoteFolder | None:
        return RemoteFolder(self.url_of(self.folder(kind, key))) if self.url else None

    def _check_uses(self, output: Output) -> None:
        for name, digest in output.counters.get(USES, {}).items():
            if self.get(*name.split("/")).digest() != digest:
                raise DamagedOutput(f"{output.folder} is out of date: {name} has been replaced")

    def digests_of(self, paths: Iterable[Path]) -> dict[Path, str]:
        """Returns the SHA-256 of the user's own files, and remembers them so that an untouched corpus is read once."""
        cache_file = self.root / "digests.json"
        cache, learned, digests = _read_digests(cache_file), {}, {}
        for path in paths:
            stat = path.stat()
            is_settled = time.time() - stat.st_ctime > SETTLING_SECONDS
            stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            known_stamp, digest = cache.get(str(path), [None, ""])
            digests[path] = digest if known_stamp == stamp else file_digest(path)
            if known_stamp != stamp and is_settled:
                learned[str(path)] = [stamp, digests[path]]
        if learned:
            with locked(self.root):  # Another run may have added to the file while we were reading.
                known = {name: each for name, each in _read_digests(cache_file).items() if os.path.lexists(name)}
                write_json(cache_file, known | learned)
        return digests


def _read_digests(file: Path) -> dict[str, list[Any]]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(file.read_bytes()))
    return {}
