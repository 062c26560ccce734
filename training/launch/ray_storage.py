"""Gives Ray Train our S3 client for its own few files, when the machines share no disk."""

from typing import Any

from pyarrow.fs import FSSpecHandler, PyFileSystem

from bert_core.storage import s3


def s3_storage() -> PyFileSystem:
    return PyFileSystem(_Handler())


class _Handler(FSSpecHandler):  # type: ignore[misc]
    def __init__(self) -> None:
        """Keeps no client, so that each process makes its own with its current credentials."""

    @property
    def fs(self) -> Any:
        return s3.filesystem()

    def create_dir(self, path: str, recursive: bool) -> None:
        """Does nothing, since S3 has no folders. Under a narrow policy, s3fs would try to create the bucket."""
