"""`unfinished.json`: the manifest of a run's backup while the run still trains.

It lists what can be restored. Its `loose` files are ours too, but on their way in or out, and `coming` names those
on their way in. Nothing is ever deleted that it does not name.

A writer names what it will delete, and then looks whether the folder has been claimed. A run that has finished
claims the folder, and then reads what is to be deleted. So at least one of them notices the other.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress

from bert_core.backup.destinations import Destination, write
from bert_core.backup.places import UNFINISHED_KIND, UNFINISHED_MANIFEST
from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.storage.manifest import MANIFEST, FileEntry, Manifest, stays_inside
from bert_core.storage.record import RunRecord


class UnfinishedBackup:
    def __init__(self, destination: Destination, place: str) -> None:
        self.destination = destination
        self.place = place
        self.files: list[FileEntry] = []
        self.loose: set[str] = set()
        self.going: set[str] = set()
        """Those of the loose files that may be deleted at any moment."""
        self.training: str | None = None
        """The key that its checkpoints belong to."""
        self._name = f"{place}/{UNFINISHED_MANIFEST}"
        self.text = destination.read(self._name)
        with suppress(ValueError, KeyError, TypeError):  # a damaged one is written anew
            manifest = Manifest.parse(self.text or b"", f"{destination.url}/{self._name}")
            self.loose = set(map(stays_inside, manifest.counters["loose"]))
            self.going = self.loose.difference(manifest.counters.get("coming", []))
            self.files, self.training = manifest.files, manifest.counters["record"]["training"]

    def commit(self, record: RunRecord, files: Iterable[FileEntry], coming: Collection[str] = ()) -> None:
        listed = {entry.path: entry for entry in files}
        loose = {*self.loose, *_locations(self.files), *coming} - _locations(listed.values())
        counters = {"record": record.model_dump(), "loose": sorted(loose), "coming": sorted(coming)}
        manifest = Manifest(
            kind=UNFINISHED_KIND, version=1, key=record.name, counters=counters, files=list(listed.values())
        )
        write(self.destination, self._name, text := manifest.to_json())
        self.files, self.loose, self.going, self.text = manifest.files, loose, loose.difference(coming), text.encode()
        self.training = record.training

    def delete_loose(self) -> None:
        """Each manifest first, so that no half of a checkpoint looks whole."""
        for path in sorted(self.loose, key=lambda path: not path.endswith(MANIFEST)):
            self.destination.delete(f"{self.place}/{path}")
            self.loose.remove(path)

    def clear(self, but: Iterable[FileEntry] = ()) -> None:
        """Deletes it with its files, once the run's backup is finished."""
        self.loose = {*self.loose, *_locations(self.files)} - _locations(but)
        try:
            self.delete_loose()
            if self.text is not None:
                self.destination.delete(self._name)
        except UserError as refusal:
            warn(f"{refusal} Old checkpoints stay in the backup.")


def _locations(entries: Iterable[FileEntry]) -> set[str]:
    return {entry.location for entry in entries}
