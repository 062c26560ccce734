"""A run's checkpoints and live logs in a store on S3, so that training can resume on any machine."""

from dataclasses import dataclass
from pathlib import Path

from bert_core.files import files_under, locked, replacing
from bert_core.storage import s3
from bert_core.storage.manifest import MANIFEST
from bert_core.storage.store import Output, Store, discard


@dataclass(frozen=True)
class Mirror:
    """Of a folder of folders. One with a manifest is a checkpoint, which never changes. The others hold logs."""

    folder: Path
    url: str

    @classmethod
    def of(cls, folder: Path, store: Store | None) -> "Mirror | None":
        return cls(folder, store.url_of(folder)) if store and store.url else None

    def push(self) -> None:
        """Sends what is new, each manifest last, and only then deletes what this machine no longer keeps."""
        there, filesystem = s3.files_under(self.url), s3.filesystem()
        here = {
            file.relative_to(self.folder).as_posix(): file
            for file in files_under(self.folder)
            if not file.name.startswith(".") and file.parent.suffix != ".partial"
        }
        with s3.explained(f"write to {self.url}"):
            for name, file in sorted(here.items(), key=lambda item: item[1].name == MANIFEST):
                is_unfinished = file.with_name(MANIFEST).exists() and _manifest_of(name) not in there
                if is_unfinished or there.get(name, {}).get("size") != file.stat().st_size:
                    filesystem.put_file(str(file), f"{self.url}/{name}")
            for name in sorted(there.keys() - here.keys(), key=lambda name: name != _manifest_of(name)):
                filesystem.rm_file(f"{self.url}/{name}")

    def pull(self, prefix: str = "") -> None:
        """Where a checkpoint differs, S3's counts, so that all machines load the same one."""
        filesystem = s3.filesystem()
        there = {name: details for name, details in s3.files_under(self.url).items() if name.startswith(prefix)}
        with locked(self.folder), s3.explained(f"read {self.url}"):
            for manifest in (name for name in there if name == _manifest_of(name)):
                file = self.folder / manifest
                if not Output.find(file.parent) or file.read_bytes() != filesystem.cat_file(f"{self.url}/{manifest}"):
                    discard(file.parent)
            for name in sorted(there, key=lambda name: name == _manifest_of(name)):
                file, is_unfinished = self.folder / name, name.startswith("step-") and _manifest_of(name) not in there
                if not is_unfinished and (not file.exists() or file.stat().st_size < there[name]["size"]):
                    with replacing(file) as temporary:
                        filesystem.get_file(f"{self.url}/{name}", str(temporary))


def _manifest_of(name: str) -> str:
    return f"{name.partition('/')[0]}/{MANIFEST}"
