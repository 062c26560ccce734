"""The files of a backup, and how one is sent without replacing what another manifest may list."""

from collections.abc import Collection, Iterable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from bert_core.backup.destinations import Destination
from bert_core.storage.manifest import MANIFEST, FileEntry
from bert_core.storage.record import RESULTS
from bert_core.storage.store import IRREPLACEABLE, Output

CHECKPOINTS = "checkpoints"
VERSIONS = "versions"
"""The folder for files whose own path holds other bytes."""
PARALLEL_FILES = 4
_MAY_QUOTE_THE_CORPUS = ("report.", "logs/", RESULTS, "train/metrics.json", f"train/{MANIFEST}")


class Item(NamedTuple):
    file: Path
    entry: FileEntry
    output: Output | None = None

    def send(
        self, destination: Destination, place: str, *, owned: str | None = None, avoided: Collection[str] = ()
    ) -> tuple[FileEntry, bool]:
        """Returns its entry for the manifest, and whether it had to be uploaded.

        `owned` is a location that is known to be for these very bytes, so that anything else there is damage.
        `avoided` are locations that another writer may be deleting.
        """
        others = (f"{VERSIONS}/{self.entry.sha256[:16]}-{number}/{self.entry.path}" for number in count(1))
        location = owned or self.entry.path
        while True:
            if location == owned or location not in avoided:
                name, entry = f"{place}/{location}", self._entry_at(location)
                if destination.holds(name, entry):
                    return entry, False
                if self.upload(destination, name, may_replace=location == owned):
                    return entry, True
                if destination.holds(name, entry):  # another writer has just sent the same bytes
                    return entry, False
            location = next(others)

    def upload(self, destination: Destination, name: str, *, may_replace: bool = False) -> bool:
        if self.output and self.file.name != MANIFEST:  # damage must not be copied into a backup
            self.output.read(self.file.relative_to(self.output.folder).as_posix())
        is_private = self.entry.path.startswith(_MAY_QUOTE_THE_CORPUS)
        return destination.upload(self.file, name, self.entry, may_replace=may_replace, is_private=is_private)

    def _entry_at(self, location: str) -> FileEntry:
        return self.entry.model_copy(update={"stored_as": None if location == self.entry.path else location})


def items_of(outputs: dict[str, Output]) -> list[Item]:
    """Each output's files and its manifest, in the folder that it is named by."""
    items = []
    for part, output in outputs.items():
        for entry in output.manifest.files:
            items.append(
                Item(output.folder / entry.path, entry.model_copy(update={"path": f"{part}/{entry.path}"}), output)
            )
        items.append(
            Item(output.folder / MANIFEST, FileEntry.of(output.folder / MANIFEST, f"{part}/{MANIFEST}"), output)
        )
    return items


def part_of(path: str) -> str:
    """The output or checkpoint that a backup's file belongs to. A file of the run's folder is a part by itself."""
    first, _, rest = path.partition("/")
    if first == CHECKPOINTS:
        return f"{first}/{rest.partition('/')[0]}"
    return first if first in IRREPLACEABLE else path


def by_part(entries: Iterable[FileEntry]) -> dict[str, list[FileEntry]]:
    parts: dict[str, list[FileEntry]] = {}
    for entry in entries:
        parts.setdefault(part_of(entry.path), []).append(entry)
    return parts
