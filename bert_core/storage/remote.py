"""Reads and writes an output in a store on S3. The workspace then only caches what this machine reads or makes."""

from dataclasses import dataclass
from pathlib import Path

from bert_core.errors import DamagedOutput
from bert_core.files import replacing
from bert_core.storage import s3
from bert_core.storage.copier import upload_files
from bert_core.storage.manifest import MANIFEST, FileEntry, Manifest


@dataclass(frozen=True)
class RemoteFolder:
    url: str

    def manifest(self) -> Manifest:
        with s3.explained(f"read {self.url}"):
            try:
                return Manifest.parse(s3.filesystem().cat_file(f"{self.url}/{MANIFEST}"), self.url)
            except (FileNotFoundError, ValueError):
                raise DamagedOutput(f"{self.url} is damaged: it has no readable manifest") from None

    def etags(self) -> dict[str, str]:
        return {path: details.get("ETag", "") for path, details in s3.files_under(self.url).items()}

    def fetch(self, entry: FileEntry, target: Path) -> None:
        """Downloads and verifies a file. A damaged one leaves `target` alone, and marks the folder for rebuilding."""
        with s3.explained(f"read {self.url}"), replacing(target) as temporary:
            filesystem = s3.filesystem()
            if filesystem.exists(f"{self.url}/{entry.path}"):
                filesystem.get_file(f"{self.url}/{entry.path}", str(temporary))
            if damage := entry.damage(temporary, read=True):
                filesystem.rm_file(f"{self.url}/{MANIFEST}")
                raise DamagedOutput(f"{self.url} is damaged: {damage}")
            entry.stamp(temporary)

    def put(self, folder: Path, manifest: Manifest) -> None:
        """Uploads the files, and then the manifest with their ETags."""
        upload_files(folder, self.url, [entry.path for entry in manifest.files])
        etags = self.etags()
        files = [entry.model_copy(update={"etag": etags[entry.path]}) for entry in manifest.files]
        text = manifest.model_copy(update={"files": files}).to_json()
        with s3.explained(f"write to {self.url}"):
            s3.filesystem().pipe_file(f"{self.url}/{MANIFEST}", text.encode())
