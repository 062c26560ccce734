"""Lists and downloads corpus files on S3."""

import glob
from collections.abc import Callable
from pathlib import Path

from bert_core.errors import UserError
from bert_core.storage import s3
from corpus.sources.files import SourceFile
from corpus.sources.local import is_stray

BLOCK_BYTES = 32 << 20


def list_files(url: str) -> list[SourceFile]:
    """Returns one object, everything under a prefix, or the matches of a glob."""
    path = url[len("s3://") :].rstrip("/")
    with s3.explained(f"list {url}"):
        filesystem = s3.filesystem()
        found = filesystem.glob(path, detail=True) if glob.has_magic(path) else filesystem.find(path, detail=True)
    files = [
        SourceFile(transport="s3", location=f"s3://{key}", size=details["size"], revision=details.get("ETag"))
        for key, details in sorted(found.items())
        if details["type"] == "file" and not key.endswith("/") and (key == path or not is_stray(key.rpartition("/")[2]))
    ]
    if not files:
        raise UserError(f"There is no file at {url}. Check the bucket and the prefix.")
    return files


def append(file: SourceFile, target: Path, until: int | None, on_bytes: Callable[[], None]) -> bool:
    """Extends `target` towards byte `until`, or to the end. Returns whether the file is now whole."""
    assert file.size is not None
    end = min(until or file.size, file.size)
    with s3.explained(f"read {file.location}"), target.open("ab") as output:
        filesystem = s3.filesystem()
        for start in range(output.tell(), end, BLOCK_BYTES):
            output.write(filesystem.cat_file(file.location, start=start, end=min(start + BLOCK_BYTES, end)))
            output.flush()
            on_bytes()
        if filesystem.info(file.location, refresh=True).get("ETag") != file.revision:
            output.truncate(0)
            raise UserError(f"{file.location} changed during the run. Run again to fetch the new file.")
    return end == file.size
