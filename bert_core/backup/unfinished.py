"""`unfinished.json`: the manifest of a run's backup while the run still trains.

It lists what can be restored. Its `loose` files are ours too, but on their way in or out. Nothing is ever deleted
that it does not name.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import count

from bert_core.backup.destinations import Destination, write
from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.manifest import MANIFEST, FileEntry, Manifest, stays_inside
from bert_core.record import RunRecord

UNFINISHED_MANIFEST, KIND = "unfinished.json", "unfinished-backup"


def numbered(run: str, number: int) -> str:
    return run if number == 1 else f"{run}-{number}"


def free_place(destination: Destination, run: str) -> str:
    """The run's first folder that holds no finished backup."""
    places = (numbered(run, number) for number in count(1))
    return next(place for place in places if destination.read(f"{place}/{MANIFEST}") is None)


class UnfinishedBackup:
    def __init__(self, destination: Destination, place: str) -> None:
        self.destination = destination
        self.place = place
        self.files: dict[str, FileEntry] = {}
        self.loose: set[str] = set()
        self._name = f"{place}/{UNFINISHED_MANIFEST}"
        self.exists = (data := destination.read(self._name)) is not None
        with suppress(ValueError, KeyError, TypeError):  # a damaged one is written anew
            manifest = Manifest.parse(data or b"", f"{destination.url}/{self._name}")
            self.loose = set(map(stays_inside, manifest.counters["loose"]))
            self.files = {entry.path: entry for entry in manifest.files}

    def commit(self, record: RunRecord, files: Iterable[FileEntry], coming: Iterable[str] = ()) -> None:
        listed = {entry.path: entry for entry in files}
        loose = {*self.loose, *self.files, *coming} - listed.keys()
        counters = {"record": record.model_dump(), "loose": sorted(loose)}
        manifest = Manifest(kind=KIND, version=1, key=record.name, counters=counters, files=list(listed.values()))
        write(self.destination, self._name, manifest.to_json())
        self.files, self.loose = listed, loose

    def delete_loose(self) -> None:
        """Each manifest first, so that no half of a checkpoint looks whole."""
        for path in sorted(self.loose, key=lambda path: not path.endswith(MANIFEST)):
            self.destination.delete(f"{self.place}/{path}")
            self.loose.remove(path)

    def clear(self, but: Collection[str]) -> None:
        """Once the run's backup is finished."""
        self.loose = {*self.loose, *self.files}.difference(but)
        try:
            self.delete_loose()
            if self.exists:
                self.destination.delete(self._name)
        except UserError as refusal:
            warn(f"{refusal} Old checkpoints stay in the backup.")
