"""Keeps a training's checkpoints and logs in a store on S3, so that it can resume on any machine."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bert_core.backup.checkpoint_index import CheckpointIndex
from bert_core.backup.destinations import open_destination
from bert_core.backup.file_transfer import download_verified, entries_from_manifest
from bert_core.events import warn
from bert_core.files import files_under, locked
from bert_core.storage import s3
from bert_core.storage.copier import download_files, in_parallel, upload_files
from bert_core.storage.manifest import MANIFEST, FileEntry
from bert_core.storage.store import Output, Store, discard

_LOG_FOLDERS = ("tensorboard/", "logs/")
"""Their files grow while training goes on, so they are copied by size and are not in the index."""


@dataclass(frozen=True)
class Mirror:
    """Copies the checkpoints in `folder`, and any other subfolder that has a manifest, to `url` and back."""

    folder: Path
    url: str

    @classmethod
    def of(cls, folder: Path, store: Store | None) -> "Mirror | None":
        """Returns None unless the store is on S3."""
        return cls(folder, store.url_of(folder)) if store and store.url else None

    def push(self) -> None:
        """Sends what S3 lacks, and only then deletes the checkpoints that this machine no longer keeps.

        A checkpoint that is damaged on this machine stays on S3 as it is, so that `pull` can mend it.
        """
        sizes = self._sizes()
        index = self._index(sizes)
        listed = _by_folder(index.files)
        kept = sorted(folder.name for folder in self.folder.glob("[!.]*") if folder.suffix != ".partial")

        def is_sent(name: str) -> bool:
            entries = listed.get(name, [])
            return self._has(name, entries) and all(sizes.get(entry.location) == entry.size for entry in entries)

        missing = {name: output for name in kept if not is_sent(name) and (output := Output.find(self.folder / name))}
        if missing or listed.keys() - kept:
            entries = index.upload(missing, earlier=index.files)
            index.commit(entry for entry in entries if entry.path.partition("/")[0] in kept)
        index.delete_loose()
        upload_files(self.folder, self.url, [name for name, size in self._logs().items() if size != sizes.get(name)])

    def pull(self, prefix: str = "") -> None:
        """Fetches the checkpoints and logs whose names start with `prefix`, and changes nothing on S3.

        Where this machine has another checkpoint of the same step, S3's replaces it, so all ranks load the same.
        """
        sizes = self._sizes()
        with locked(self.folder):
            for name, entries in _by_folder(self._index(sizes).files).items():
                if name.startswith(prefix) and not self._has(name, entries):
                    self._fetch(name, entries)
            ours = self._logs()
            logs = [name for name in sizes if name.startswith(_LOG_FOLDERS) and name.startswith(prefix)]
            download_files(self.url, self.folder, [name for name in logs if sizes[name] > ours.get(name, -1)])

    def steps(self) -> list[int]:
        """Lists the steps of the whole checkpoints on S3, in rising order."""
        names = _by_folder(self._index(self._sizes()).files)
        return sorted(int(name.removeprefix("step-")) for name in names if name.startswith("step-"))

    def remove(self) -> None:
        """Deletes everything under `url`, starting with the indexes and the manifests."""
        destination = open_destination(self.url)
        for name in sorted(s3.files_under(self.url), key=lambda name: not name.endswith(".json")):
            destination.delete(name)

    def _sizes(self) -> dict[str, int]:
        """Returns the size of each file on S3, by its path under `url`."""
        return {name: details["size"] for name, details in s3.files_under(self.url).items()}

    def _logs(self) -> dict[str, int]:
        """Returns the size of each log on this machine, by its path under `folder`."""
        files = [file for name in _LOG_FOLDERS for file in files_under(self.folder / name) if file.name[0] != "."]
        return {file.relative_to(self.folder).as_posix(): file.stat().st_size for file in files}

    def _index(self, on_s3: Collection[str]) -> CheckpointIndex:
        """Reads the index. If it is damaged, or absent as in the first release, this rebuilds it from the manifests."""
        parent, _, place = self.url.rpartition("/")
        index = CheckpointIndex(open_destination(parent), place)
        if index.is_in_doubt:
            source = open_destination(self.url)
            folders = sorted({name.partition("/")[0] for name in on_s3 if name.partition("/")[2] == MANIFEST})
            index.files = [entry for folder in folders for entry in entries_from_manifest(source, folder)]
            index.loose = {name for name in on_s3 if name.startswith("step-")} - {each.path for each in index.files}
        index.loose &= set(on_s3)  # The index still names the files that the last push deleted.
        return index

    def _has(self, name: str, entries: list[FileEntry]) -> bool:
        """Tells whether this machine has the very checkpoint that `entries` describe."""
        manifests = [entry for entry in entries if entry.path == f"{name}/{MANIFEST}"]
        is_same = any(not entry.damage(self.folder / entry.path, read=True) for entry in manifests)
        return is_same and Output.find(self.folder / name) is not None

    def _fetch(self, name: str, entries: list[FileEntry]) -> None:
        discard(self.folder / name)
        scratch = self.folder / ".fetching"
        try:
            fetch = partial(download_verified, open_destination(self.url), scratch)
            if damage := list(filter(None, in_parallel(fetch, entries))):
                warn(f"{self.url} is damaged: {'; '.join(damage)}. That checkpoint is passed over.")
            else:
                (scratch / name).rename(self.folder / name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _by_folder(entries: list[FileEntry]) -> dict[str, list[FileEntry]]:
    folders: dict[str, list[FileEntry]] = {}
    for entry in entries:
        folders.setdefault(entry.path.partition("/")[0], []).append(entry)
    return folders
