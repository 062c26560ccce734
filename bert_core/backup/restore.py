"""Brings a backed-up run into the workspace. Nothing moves into place until every byte is verified."""

import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bert_core.backup.destinations import Destination, open_destination
from bert_core.backup.save import CHECKPOINTS, KINDS, PARALLEL_FILES
from bert_core.errors import DamagedOutput, UserError
from bert_core.events import Progress, emit, say, warn
from bert_core.files import locked
from bert_core.manifest import MANIFEST, FileEntry, Manifest
from bert_core.record import RECORD, UNFINISHED, RunRecord
from bert_core.store import Output
from bert_core.workspace import Workspace


class Restored(NamedTuple):
    run: str
    model: Path


def restore(workspace: Workspace, url: str) -> Restored:
    """`url` is one run's backup, or the place that holds several, of which the newest is taken."""
    destination, manifest = _find_backup(open_destination(url))
    with tempfile.TemporaryDirectory(prefix=".restoring-", dir=workspace.home) as name:
        scratch = Path(name)
        _download(destination, manifest.files, scratch)
        record = RunRecord.read(scratch)
        for kind in record.outputs.keys() & KINDS:
            _place(scratch / kind, workspace.store.folder(kind, record.outputs[kind]))
        for checkpoint in sorted((scratch / CHECKPOINTS).glob("*")):
            _place(checkpoint, workspace.store.checkpoints(record.outputs["train"]) / checkpoint.name)
        shutil.rmtree(scratch / CHECKPOINTS, ignore_errors=True)
        shutil.copytree(scratch, workspace.runs / record.name, dirs_exist_ok=True)
    (workspace.runs / record.name / UNFINISHED).write_text("")
    return Restored(record.name, workspace.store.folder("train", record.outputs["train"]) / "model")


def _find_backup(place: Destination) -> tuple[Destination, Manifest]:
    if manifest := _read_manifest(place, MANIFEST):
        return place, manifest
    found = {name: manifest for name in place.folders() if (manifest := _read_manifest(place, f"{name}/{MANIFEST}"))}
    if not found:
        raise UserError(f"There is no finished backup at {place.url}. Give the URL that the run printed.")
    newest = max(found, key=lambda name: found[name].created)
    if len(found) > 1:
        say(f"{place.url} holds {len(found)} runs. Restoring the newest, {newest}; add a run's name to take another.")
    return open_destination(f"{place.url}/{newest}"), found[newest]


def _read_manifest(place: Destination, name: str) -> Manifest | None:
    if (data := place.read(name)) is None:
        return None
    try:
        manifest = Manifest.parse(data, f"{place.url}/{name}")
    except ValueError:
        raise UserError(
            f"{place.url}/{name} is damaged, or names a file outside its backup. Give the URL of another run."
        ) from None
    return manifest if manifest.kind == "backup" and any(entry.path == RECORD for entry in manifest.files) else None


def _download(source: Destination, entries: list[FileEntry], scratch: Path) -> None:
    def fetch(entry: FileEntry) -> int:
        file = scratch / entry.path
        file.parent.mkdir(parents=True, exist_ok=True)
        source.download(entry.path, file)
        if damage := entry.damage(file, read=True):
            raise UserError(
                f"The backup at {source.url} is damaged: {damage}. Nothing was restored. "
                "Delete that file from the backup, and repeat the run where it was made."
            )
        entry.stamp(file)
        return entry.size

    done, total = 0, sum(entry.size for entry in entries)
    with ThreadPoolExecutor(PARALLEL_FILES) as pool:
        for size in pool.map(fetch, entries):
            done += size
            emit(Progress(label="Restoring", done=done, total=total, unit="bytes"))


def _place(restored: Path, target: Path) -> None:
    with locked(target):
        try:
            existing = Output.open(target)
            existing.read()
            if existing.digest() != Output.open(restored).digest():
                aside = target.rename(target.with_name(f"replaced-{time.time_ns()}-{target.name}"))
                warn(f"{target} differed from the backup, and was moved to {aside}")
        except DamagedOutput:
            pass  # absent or broken: nothing worth keeping
        shutil.rmtree(target, ignore_errors=True)
        shutil.move(restored, target)
