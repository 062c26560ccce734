"""Copies a run to `<destination>/<run>/`: what changed first, and the manifest last."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bert_core.backup.destinations import Destination
from bert_core.events import Progress, emit
from bert_core.files import files_under
from bert_core.manifest import MANIFEST, Counters, FileEntry, Manifest
from bert_core.record import UNFINISHED, RunRecord
from bert_core.store import Output
from bert_core.workspace import Workspace

KINDS = ("tokenizer", "train", "evaluate")
"""The outputs that cannot be rebuilt from the corpus, or only dearly. Shards can."""
CHECKPOINTS = "checkpoints"
PARALLEL_FILES = 4


class Item(NamedTuple):
    file: Path
    entry: FileEntry
    output: Output | None = None


def back_up(workspace: Workspace, run: str, destination: Destination) -> Counters:
    items = _items(workspace, run)
    total = sum(item.entry.size for item in items)

    def send(item: Item) -> bool:
        name = f"{run}/{item.entry.path}"
        if destination.holds(name, item.entry):
            return False
        if item.output:  # never copy damage over a good backup
            item.output.read(item.file.relative_to(item.output.folder).as_posix())
        destination.upload(item.file, name, item.entry)
        return True

    uploaded, done = [], 0
    with ThreadPoolExecutor(PARALLEL_FILES) as pool:
        for item, was_sent in zip(items, pool.map(send, items), strict=True):
            uploaded += [item.entry] if was_sent else []
            done += item.entry.size
            emit(Progress(label="Backing up", done=done, total=total, unit="bytes"))

    manifest = Manifest(kind="backup", version=1, key=run, files=[item.entry for item in items])
    changed = bool(uploaded) or _listing(manifest) != _stored_listing(destination, run)
    if changed:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch) / MANIFEST
            file.write_text(manifest.to_json(), encoding="utf-8")
            destination.upload(file, f"{run}/{MANIFEST}", FileEntry.of(file, MANIFEST))
    return {
        "url": f"{destination.url}/{run}",
        "changed": changed,
        "files": {item.entry.path: item.entry.size for item in items},
        "uploaded": [entry.path for entry in uploaded],
    }


def _items(workspace: Workspace, run: str) -> list[Item]:
    run_folder = workspace.runs / run
    keys = RunRecord.read(run_folder).outputs
    outputs = {kind: Output.open(workspace.store.folder(kind, keys[kind])) for kind in KINDS if kind in keys}
    for folder in sorted(workspace.store.checkpoints(keys["train"]).glob("step-*[0-9]")):
        if checkpoint := Output.find(folder):
            outputs[f"{CHECKPOINTS}/{folder.name}"] = checkpoint

    items = [
        Item(file, FileEntry.of(file, file.relative_to(run_folder).as_posix()))
        for file in files_under(run_folder)
        if file.name != UNFINISHED and not file.name.startswith(".")
    ]
    for place, output in outputs.items():
        for entry in output.manifest.files:
            items.append(
                Item(output.folder / entry.path, entry.model_copy(update={"path": f"{place}/{entry.path}"}), output)
            )
        items.append(Item(output.folder / MANIFEST, FileEntry.of(output.folder / MANIFEST, f"{place}/{MANIFEST}")))
    return items


def _listing(manifest: Manifest) -> dict[str, str]:
    return {entry.path: entry.sha256 for entry in manifest.files}


def _stored_listing(destination: Destination, run: str) -> dict[str, str] | None:
    with suppress(ValueError):
        return _listing(Manifest.parse(destination.read(f"{run}/{MANIFEST}") or b"", f"{destination.url}/{run}"))
    return None
