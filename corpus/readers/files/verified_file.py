"""Reads a user's file so that every byte read belongs to the content that its digest names.

The file can be rewritten at any moment, and put back, so neither its times nor a hash taken before or after the
reading prove anything. One pass checks the digest and notes each block's checksum. Later reads check each block.
"""

import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from bert_core.errors import UserError

BLOCK_BYTES, CACHED_BLOCKS = 1 << 18, 16
_CHECKSUM_BYTES = 4


def block_checksums(path: Path, digest: str) -> bytes:
    """Returns the checksums of the file's blocks and then its size, provided that its SHA-256 is `digest`."""
    whole, checksums = hashlib.sha256(), []
    with _opened(path) as stream:
        for block in iter(partial(stream.read, BLOCK_BYTES), b""):
            whole.update(block)
            checksums.append(_checksum(block))
        size = stream.tell()
    if whole.hexdigest() != digest:
        raise changed(path)
    return b"".join(checksums) + size.to_bytes(8)


@contextmanager
def open_verified(path: Path, checksums: bytes) -> Iterator[BinaryIO]:
    """Yields a seekable stream, which raises UserError in place of any block that differs from its checksum."""
    with _opened(path) as file, io.BufferedReader(blocks := _VerifiedBlocks(file, path, checksums)) as stream:
        try:
            yield stream
        finally:
            if blocks.has_changed:  # A library that reads the stream may have swallowed the error, or made it its own.
                raise changed(path) from None


def changed(path: Path) -> UserError:
    return UserError(f"{path} changed during the run. Run again once it is fully written.")


def _opened(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise changed(path) from None


def _checksum(block: bytes) -> bytes:
    return zlib.crc32(block).to_bytes(_CHECKSUM_BYTES)


class _VerifiedBlocks(io.RawIOBase):
    def __init__(self, file: BinaryIO, path: Path, checksums: bytes) -> None:
        self._file = file
        self._path = path
        self._checksums = checksums
        self._size = int.from_bytes(checksums[-8:])
        self._position = 0
        self._block = lru_cache(CACHED_BLOCKS)(self._read_block)
        self.has_changed = False

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise ValueError("a position lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        number, start = divmod(self._position, BLOCK_BYTES)
        data = memoryview(self._block(number))[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._block.cache_clear()
        super().close()

    def _read_block(self, number: int) -> bytes:
        self._file.seek(number * BLOCK_BYTES)
        block = self._file.read(BLOCK_BYTES)
        if not self._checksums.startswith(_checksum(block), number * _CHECKSUM_BYTES):
            self.has_changed = True
            raise changed(self._path)
        return block
