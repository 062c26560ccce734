"""Brings a backed-up run into the workspace. Nothing moves into place until every byte is verified."""

import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from bert_core.backup.destinations import Destination, open_destination
from bert_core.backup.save import CHECKPOINTS, KINDS, PARALLEL_FILES
from bert_core.backup.unfinished import KIND, UNFINISHED_MANIFEST, free_place
from bert_core.errors import DamagedOutput, PassingFault, UserError
from bert_core.events import Progress, emit, say, warn
from bert_core.files import locked
from bert_core.manifest import MANIFEST, FileEntry, Manifest
from bert_core.record import RECORD, RESTORED, UNFINISHED, RunRecord, checkpoints_in
from bert_core.store import Output, discard
from bert_core.workspace import Workspace

RETRY_DELAYS = [1, 5, 25, 60]
Result = TypeVar("Result")


class Restored(NamedTuple):
    run: str
    model: Path | None
    """None if the run was still training."""
    step: int | None
    """Of the newest checkpoint."""


def restore(workspace: Workspace, url: str) -> Restored:
    """`url` is one run's backup, or the place that holds several, of which the newest is taken."""
    destination, manifest = _patiently(lambda: _find_backup(open_destination(url)))
    with tempfile.TemporaryDirectory(prefix=".restoring-", dir=workspace.home) as name:
        scratch = Path(name)
        _download(destination, manifest.files, scratch)
        record = _record_of(manifest, scratch, destination)
        checkpoints, folder = checkpoints_in(scratch / CHECKPOINTS), workspace.runs / record.name
        step = Output.open(checkpoints[0]).counters.get("step") if checkpoints else None
        for kind in (kind for kind in record.outputs.keys() & KINDS if (scratch / kind).is_dir()):
            _place(scratch / kind, workspace.store.folder(kind, record.outputs[kind]))
        for checkpoint in checkpoints:
            _place(
                checkpoint, workspace.store.checkpoints(record.training or record.outputs["train"]) / checkpoint.name
            )
        shutil.rmtree(scratch / CHECKPOINTS, ignore_errors=True)
        shutil.copytree(scratch, folder, dirs_exist_ok=True)
    if not RunRecord.find(folder):
        record.write(folder)
    is_trained = manifest.kind != KIND
    (folder / UNFINISHED).write_text(RESTORED if is_trained else "")
    return Restored(
        record.name, workspace.store.folder("train", record.outputs["train"]) / "model" if is_trained else None, step
    )


def restore_if_unfinished(workspace: Workspace, destination: Destination, run: str) -> None:
    """Takes over from a machine that got further in training. Else our own checkpoints would replace its later ones."""
    place = free_place(destination, run)
    if (manifest := _manifest_in(destination, f"{place}/")) and _is_ahead(manifest, workspace, destination):
        step = restore(workspace, f"{destination.url}/{place}").step
        say(f"Restored this run's checkpoint of step {step:,} from {destination.url}/{place}")


def _is_ahead(unfinished: Manifest, workspace: Workspace, source: Destination) -> bool:
    key = str(_record_of(unfinished, Path(), source).training)
    theirs = max(entry.path.split("/")[1] for entry in unfinished.files if entry.path.startswith(CHECKPOINTS))
    return all(ours.name < theirs for ours in checkpoints_in(workspace.store.checkpoints(key)))


def _patiently(work: Callable[[], Result]) -> Result:
    for delay in RETRY_DELAYS:
        try:
            return work()
        except PassingFault as fault:
            warn(f"{fault} Trying again in {delay} s.")
            time.sleep(delay)
    return work()


def _record_of(manifest: Manifest, scratch: Path, source: Destination) -> RunRecord:
    try:
        return (
            RunRecord.parse(manifest.counters["record"], source.url)
            if manifest.kind == KIND
            else RunRecord.read(scratch)
        )
    except (ValueError, KeyError):
        raise UserError(f"The backup at {source.url} is damaged: its record cannot be read.") from None


def _find_backup(place: Destination) -> tuple[Destination, Manifest]:
    if manifest := _manifest_in(place, ""):
        return place, manifest
    found = {name: manifest for name in place.folders() if (manifest := _manifest_in(place, f"{name}/"))}
    if not found:
        raise UserError(
            f"There is no finished backup at {place.url}, and no checkpoint. Give the URL that the run printed."
        )
    newest = max(found, key=lambda name: found[name].created)
    if len(found) > 1:
        say(f"{place.url} holds {len(found)} runs. Restoring the newest, {newest}; add a run's name to take another.")
    return open_destination(f"{place.url}/{newest}"), found[newest]


def _manifest_in(place: Destination, folder: str) -> Manifest | None:
    finished = _read_manifest(place, folder + MANIFEST)
    if finished and finished.kind == "backup" and any(entry.path == RECORD for entry in finished.files):
        return finished
    unfinished = _read_manifest(place, folder + UNFINISHED_MANIFEST)
    has_checkpoint = unfinished and any(entry.path.startswith(CHECKPOINTS) for entry in unfinished.files)
    return unfinished if unfinished and unfinished.kind == KIND and has_checkpoint else None


def _read_manifest(place: Destination, name: str) -> Manifest | None:
    if (data := place.read(name)) is None:
        return None
    try:
        return Manifest.parse(data, f"{place.url}/{name}")
    except ValueError:
        raise UserError(
            f"{place.url}/{name} is damaged, or names a file outside its backup. Give the URL of another run."
        ) from None


def _download(source: Destination, entries: list[FileEntry], scratch: Path) -> None:
    def fetch(entry: FileEntry) -> int:
        file = scratch / entry.path
        file.parent.mkdir(parents=True, exist_ok=True)
        _patiently(lambda: source.download(entry.path, file))
        if damage := entry.damage(file, read=True):
            raise UserError(
                f"The backup at {source.url} is damaged: {damage}. Nothing was restored. "
                "Delete that file and repeat the run where it was made, or delete that backup to start anew."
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
        discard(target)
        shutil.move(restored, target)
