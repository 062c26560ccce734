"""The protocol by which checkpoints are copied while training goes on, to a backup or to a store on S3.

An index, `unfinished.json`, lies beside the copies. It is a manifest of the files that can be fetched. Its `loose`
counter lists files that are on their way in or out, and `coming` lists those on their way in. A writer:

1. lists the new files as loose;
2. uploads them, without replacing any file;
3. lists them as files, and the checkpoints that it no longer keeps as loose;
4. deletes the loose files. It never deletes a file that the index does not name.

So the index lists only whole checkpoints, wherever a writer is cut off.
"""

from collections.abc import Collection, Iterable

from bert_core.backup.destinations import Destination, write
from bert_core.backup.file_transfer import Item, items_of
from bert_core.backup.places import UNFINISHED_KIND, UNFINISHED_MANIFEST
from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.storage.copier import in_parallel
from bert_core.storage.manifest import MANIFEST, FileEntry, Manifest, stays_inside
from bert_core.storage.record import RunRecord
from bert_core.storage.store import Output


class CheckpointIndex:
    """The index in the folder `place` of a destination. In a backup it also carries the run's `record`."""

    def __init__(self, destination: Destination, place: str, record: RunRecord | None = None) -> None:
        self.destination, self.place, self.record = destination, place, record
        self.files: list[FileEntry] = []
        self.loose: set[str] = set()
        self.being_deleted: set[str] = set()
        """The loose files that, when the index was read, its writer was about to delete."""
        self.training: str | None = None
        """The key of the training that the listed checkpoints belong to."""
        self.is_in_doubt = False
        """The stored index is absent or unreadable, or writing it failed, so this object may not match it."""
        self._name = f"{place}/{UNFINISHED_MANIFEST}"
        self.text = destination.read(self._name)
        try:
            manifest = Manifest.parse(self.text or b"", f"{destination.url}/{self._name}")
            self.loose = set(map(stays_inside, manifest.counters["loose"]))
            self.being_deleted = self.loose.difference(manifest.counters.get("coming", []))
            self.files, self.training = manifest.files, manifest.counters.get("record", {}).get("training")
        except (ValueError, KeyError, TypeError, AttributeError):
            self.is_in_doubt = True

    def upload(self, outputs: dict[str, Output], earlier: list[FileEntry]) -> list[FileEntry]:
        """Announces and uploads `outputs`, which are given by their folders' names. These are steps 1 and 2.

        Returns the entries to commit: those of the outputs, and the `earlier` ones outside the replaced folders.
        """
        stored = {(entry.path, entry.sha256): entry for entry in self.files}
        items = items_of(outputs)
        new = [item.entry.path for item in items if (item.entry.path, item.entry.sha256) not in stored]
        replaced = tuple(f"{name}/" for name in outputs if any(path.startswith(f"{name}/") for path in new))
        entries = [entry for entry in earlier if not entry.path.startswith(replaced)]
        self.commit(entries, coming=[item.entry.path for item in items if item.entry.path.startswith(replaced)])

        def send(item: Item) -> FileEntry:
            entry = stored.get((item.entry.path, item.entry.sha256))
            if entry and self.destination.holds(f"{self.place}/{entry.location}", entry):
                return entry
            return item.send(self.destination, self.place)[0]

        entries += in_parallel(send, [item for item in items if item.file.name != MANIFEST])
        entries += in_parallel(send, [item for item in items if item.file.name == MANIFEST])
        return entries

    def commit(self, files: Iterable[FileEntry], coming: Collection[str] = ()) -> None:
        """Writes the index with these files. Any other that it listed before becomes loose."""
        listed = list({entry.path: entry for entry in files}.values())
        loose = {*self.loose, *_locations(self.files), *coming} - _locations(listed)
        counters: dict[str, object] = {"loose": sorted(loose), "coming": sorted(coming)}
        if self.record:
            counters["record"], self.training = self.record.model_dump(), self.record.training
        key = self.record.name if self.record else self.place
        text = Manifest(kind=UNFINISHED_KIND, version=1, key=key, counters=counters, files=listed).to_json()
        self.is_in_doubt = True
        write(self.destination, self._name, text)
        self.is_in_doubt = False
        self.files, self.loose, self.text = listed, loose, text.encode()

    def delete_loose(self) -> None:
        """Deletes the manifests first, so that half a checkpoint never looks whole."""
        for path in sorted(self.loose, key=lambda path: not path.endswith(MANIFEST)):
            self.destination.delete(f"{self.place}/{path}")
            self.loose.remove(path)

    def clear(self, but: Iterable[FileEntry] = ()) -> None:
        """Deletes the index and its files, except those in `but`."""
        self.loose = {*self.loose, *_locations(self.files)} - _locations(but)
        try:
            self.delete_loose()
            if self.text is not None:
                self.destination.delete(self._name)
        except UserError as refusal:
            warn(f"{refusal} Old checkpoints stay in the backup.")


def _locations(entries: Iterable[FileEntry]) -> set[str]:
    return {entry.location for entry in entries}
