"""Sends and fetches the single files of a backup. No file is replaced that another manifest may list."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeVar

from bert_core.backup.destinations import Destination
from bert_core.backup.places import manifest_at
from bert_core.events import Progress, emit
from bert_core.storage.kinds import IRREPLACEABLE
from bert_core.storage.manifest import MANIFEST, FileEntry
from bert_core.storage.record import RESULTS
from bert_core.storage.store import Output

CHECKPOINTS = "checkpoints"
VERSIONS = "versions"
"""The folder for files whose own path holds other bytes."""
_MAY_QUOTE_THE_CORPUS = ("report.", "logs/", RESULTS, "train/metrics.json", f"train/{MANIFEST}")
Outcome = TypeVar("Outcome")


class Item(NamedTuple):
    """A local file that is to be backed up."""

    file: Path
    entry: FileEntry
    """Its path is the one that the file has in the backup."""
    output: Output | None = None
    """The output that the file belongs to, against whose manifest it is checked before it is sent."""

    def send(
        self, destination: Destination, place: str, *, owned: str | None = None, avoided: Collection[str] = ()
    ) -> tuple[FileEntry, bool]:
        """Makes sure that the folder `place` has the file. Returns its entry, and whether it had to be uploaded.

        The file goes to its own path, or under `versions/` if other bytes lie there. `owned` is a location that is
        reserved for these very bytes, so it may be overwritten. Another writer may be deleting those in `avoided`.
        """
        others = (f"{VERSIONS}/{self.entry.sha256[:16]}-{number}/{self.entry.path}" for number in count(1))
        location = owned or self.entry.path
        while True:
            if location == owned or location not in avoided:
                name = f"{place}/{location}"
                entry = self.entry.model_copy(update={"stored_as": None if location == self.entry.path else location})
                if destination.holds(name, entry):
                    return entry, False
                if self.upload(destination, name, may_replace=location == owned):
                    return entry, True
                if destination.holds(name, entry):  # Another writer has just sent the same bytes.
                    return entry, False
            location = next(others)

    def upload(self, destination: Destination, name: str, *, may_replace: bool = False) -> bool:
        if self.output and self.file.name != MANIFEST:  # Damage must not be copied into a backup.
            self.output.read(self.file.relative_to(self.output.folder).as_posix())
        is_private = self.entry.path.startswith(_MAY_QUOTE_THE_CORPUS)
        return destination.upload(self.file, name, self.entry, may_replace=may_replace, is_private=is_private)


def items_of(outputs: dict[str, Output]) -> list[Item]:
    """Lists the files and the manifests of `outputs`, which are given by their folders in the backup."""
    return [
        Item(output.folder / entry.path, entry.within(folder), output)
        for folder, output in outputs.items()
        for entry in [*output.manifest.files, FileEntry.of(output.folder / MANIFEST, MANIFEST)]
    ]


def entry_as_stored(source: Destination, name: str) -> FileEntry:
    """Describes a small file that no manifest lists, by reading it."""
    data = source.read(name) or b""
    return FileEntry(path=name, size=len(data), sha256=hashlib.sha256(data).hexdigest(), modified_ns=0)


def entries_from_manifest(source: Destination, folder: str) -> list[FileEntry]:
    """Lists the files of a stored output or checkpoint by its own manifest. The list is empty if that is unreadable."""
    if not (manifest := manifest_at(source, f"{folder}/{MANIFEST}")):
        return []
    return [*(entry.within(folder) for entry in manifest.files), entry_as_stored(source, f"{folder}/{MANIFEST}")]


def download_verified(source: Destination, folder: Path, entry: FileEntry) -> str | None:
    """Fetches a file into `folder`. If it is missing or damaged, this leaves nothing there and says what is wrong."""
    file = folder / entry.path
    file.parent.mkdir(parents=True, exist_ok=True)
    source.download(entry.location, file)
    if damage := entry.damage(file, read=True):
        file.unlink(missing_ok=True)
        return damage
    entry.stamp(file)
    return None


def with_progress(label: str, entries: list[FileEntry], outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """Yields the outcome of copying each entry's file, and reports how many bytes are done."""
    done, total = 0, sum(entry.size for entry in entries)
    for entry, outcome in zip(entries, outcomes, strict=True):
        done += entry.size
        emit(Progress(label=label, done=done, total=total, unit="bytes"))
        yield outcome


def part_of(path: str) -> str:
    """Names the output or checkpoint that a backup's file belongs to. Any other file is a part by itself."""
    first, _, rest = path.partition("/")
    if first == CHECKPOINTS:
        return f"{first}/{rest.partition('/')[0]}"
    return first if first in IRREPLACEABLE else path


def by_part(entries: Iterable[FileEntry]) -> dict[str, list[FileEntry]]:
    parts: dict[str, list[FileEntry]] = {}
    for entry in entries:
        parts.setdefault(part_of(entry.path), []).append(entry)
    return parts
