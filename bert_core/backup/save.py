"""Copies a run to `<destination>/<run>/`: what changed first, and the manifest last."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from bert_core.backup.destinations import Destination, write
from bert_core.backup.unfinished import UnfinishedBackup, free_place, numbered
from bert_core.events import Progress, emit
from bert_core.files import files_under
from bert_core.hub import MODEL_CARD
from bert_core.manifest import MANIFEST, Counters, FileEntry, Manifest
from bert_core.mirror import Mirror
from bert_core.record import UNFINISHED, RunRecord, checkpoints_in
from bert_core.store import Output
from bert_core.workspace import Workspace

KINDS = ("tokenizer", "train", "evaluate")
"""The outputs that cannot be rebuilt from the corpus, or only dearly. Shards can."""
CHECKPOINTS = "checkpoints"
CARD = f"model/{MODEL_CARD}"
PARALLEL_FILES = 4


class Item(NamedTuple):
    file: Path
    entry: FileEntry
    output: Output | None = None

    def send(self, destination: Destination, place: str) -> bool:
        """False if it was there already."""
        name = f"{place}/{self.entry.path}"
        if destination.holds(name, self.entry):
            return False
        if self.output and self.file.name != MANIFEST:  # never copy damage over a good backup
            self.output.read(self.file.relative_to(self.output.folder).as_posix())
        destination.upload(self.file, name, self.entry)
        return True


def back_up(workspace: Workspace, run: str, destination: Destination) -> Counters:
    items = _items(workspace, run)
    while_training = free_place(destination, run)
    place, stored = _choose_place(destination, run, items)
    # A record or report that differs in paths or worker counts stays as it was first backed up.
    items = [item._replace(entry=kept) if (kept := _kept(destination, place, item, stored)) else item for item in items]
    total = sum(item.entry.size for item in items)

    uploaded, done = [], 0
    with ThreadPoolExecutor(PARALLEL_FILES) as pool:
        for item, was_sent in zip(items, pool.map(lambda item: item.send(destination, place), items), strict=True):
            uploaded += [item.entry] if was_sent else []
            done += item.entry.size
            emit(Progress(label="Backing up", done=done, total=total, unit="bytes"))

    manifest = Manifest(kind="backup", version=1, key=run, files=[item.entry for item in items])
    changed = bool(uploaded) or _listing(manifest.files) != _listing(stored.values())
    if changed:
        write(destination, f"{place}/{MANIFEST}", manifest.to_json())
    for each in {place, while_training}:
        UnfinishedBackup(destination, each).clear(but=_listing(manifest.files) if each == place else ())
    return {
        "url": f"{destination.url}/{place}",
        "changed": changed,
        "files": {item.entry.path: item.entry.size for item in items},
        "uploaded": [entry.path for entry in uploaded],
    }


def _items(workspace: Workspace, run: str) -> list[Item]:
    run_folder = workspace.runs / run
    keys = RunRecord.read(run_folder).outputs
    outputs = {kind: workspace.store.get(kind, keys[kind]) for kind in KINDS if kind in keys}
    checkpoints = workspace.store.checkpoints(keys["train"])
    if mirror := Mirror.of(checkpoints, workspace.store):
        mirror.pull("step-")
    for folder in reversed(checkpoints_in(checkpoints)):
        if checkpoint := Output.find(folder):
            outputs[f"{CHECKPOINTS}/{folder.name}"] = checkpoint

    items = [
        Item(file, FileEntry.of(file, file.relative_to(run_folder).as_posix()))
        for file in files_under(run_folder)
        if file.name != UNFINISHED and not file.name.startswith(".")
    ]
    if (card := outputs["train"].folder / CARD).is_file():
        items.append(Item(card, FileEntry.of(card, f"train/{CARD}")))
    return items + items_of(outputs)


def items_of(outputs: dict[str, Output]) -> list[Item]:
    """Each output's files and its manifest, in the folder that it is named by."""
    items = []
    for place, output in outputs.items():
        for entry in output.manifest.files:
            items.append(
                Item(output.folder / entry.path, entry.model_copy(update={"path": f"{place}/{entry.path}"}), output)
            )
        items.append(
            Item(output.folder / MANIFEST, FileEntry.of(output.folder / MANIFEST, f"{place}/{MANIFEST}"), output)
        )
    return items


def _listing(entries: Iterable[FileEntry]) -> dict[str, str]:
    return {entry.path: entry.sha256 for entry in entries}


def _choose_place(destination: Destination, run: str, items: list[Item]) -> tuple[str, dict[str, FileEntry]]:
    """The folder, and what it lists. A finished backup is never overwritten: another model goes to `<run>-2`."""
    ours = _listing(item.entry for item in items if item.output and item.file.name != MANIFEST)
    for number in count(1):
        place = numbered(run, number)
        stored = []
        with suppress(ValueError):
            stored = Manifest.parse(destination.read(f"{place}/{MANIFEST}") or b"", f"{destination.url}/{place}").files
        if all(ours.get(entry.path, entry.sha256) == entry.sha256 for entry in stored):
            break
    return place, {entry.path: entry for entry in stored}


def _kept(destination: Destination, place: str, item: Item, stored: dict[str, FileEntry]) -> FileEntry | None:
    entry = stored.get(item.entry.path)
    differs = entry and entry.sha256 != item.entry.sha256
    return entry if entry and differs and destination.holds(f"{place}/{entry.path}", entry) else None
