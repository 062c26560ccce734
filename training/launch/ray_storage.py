"""Where Ray Train keeps its own few files when the machines share only S3."""

from typing import Any

from pyarrow.fs import FSSpecHandler, PyFileSystem

from bert_core.storage import s3


def s3_storage() -> PyFileSystem:
    return PyFileSystem(_Handler())


class _Handler(FSSpecHandler):  # type: ignore[misc]
    def __init__(self) -> None:
        """It keeps no client: each process asks for its own, with the credentials that hold there and then."""

    @property
    def fs(self) -> Any:
        return s3.filesystem()

    def create_dir(self, path: str, recursive: bool) -> None:
        """S3 has no folders to make. s3fs would try to create the bucket, if the policy does not let it list all."""
