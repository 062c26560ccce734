"""Decompresses a stream whose format is recognised by content, and stops if a small file expands without measure."""

import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

from corpus.readers.files import bzip2

CHUNK_BYTES = 1 << 18
MAX_EXPANSION, EXPANSION_FREE_BYTES = 200, 64 << 20
"""Text shrinks 3 to 10 times. Only an output past both limits is refused."""
_READ_BYTES = 1 << 16


def _reads(source: Any) -> Iterator[bytes]:
    return iter(lambda: source.read1(min(CHUNK_BYTES, _READ_BYTES)), b"")


def _read_opened(opened: Callable[[Any], Any], source: BinaryIO) -> Iterator[bytes]:
    return _reads(opened(source))


def _read_bzip2(source: BinaryIO) -> Iterator[bytes]:
    for block in bzip2.decompressed_blocks(source):
        yield from _reads(io.BytesIO(block))


def _read_zstd(source: BinaryIO) -> Iterator[bytes]:
    import pyarrow  # It is slow to import.

    return _reads(pyarrow.CompressedInputStream(source, "zstd"))


BZIP2_STREAM = re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)")
_DECOMPRESSORS: dict[re.Pattern[bytes], Callable[[Any], Iterator[bytes]]] = {
    BZIP2_STREAM: _read_bzip2,
    re.compile(rb"\x1f\x8b"): partial(_read_opened, gzip.open),
    re.compile(rb"\xfd7zXZ"): partial(_read_opened, lzma.open),
    re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"): _read_zstd,
}


class UnreadableBytes(ValueError):
    """A file's bytes cannot be decompressed or decoded. The caller puts the file's name before the message."""


class CountingReader(io.RawIOBase):
    """Reads at most `limit` bytes of a stream, and knows how many it has read."""

    def __init__(self, stream: BinaryIO, limit: int | None = None) -> None:
        self._stream = stream
        self._limit = limit
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer) if self._limit is None else min(len(buffer), self._limit - self.count))
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)


def expansion_limit(stored_bytes: int) -> int:
    """Returns the size past which so many stored bytes are refused for expanding too far."""
    return max(EXPANSION_FREE_BYTES, MAX_EXPANSION * stored_bytes)


def is_compressed(start: bytes) -> bool:
    return any(magic.match(start) for magic in _DECOMPRESSORS)


def decompressed(stream: BinaryIO, limit: int | None = None) -> Iterator[bytes]:
    """Yields the data in chunks of CHUNK_BYTES or more. If it is cut off, EOFError follows all that is there."""
    counted = CountingReader(stream, limit)
    source = io.BufferedReader(counted, _READ_BYTES)
    start = source.peek(16)
    read = next((read for magic, read in _DECOMPRESSORS.items() if magic.match(start)), _reads)
    chunk, total = b"", 0
    try:
        for data in read(source):
            chunk += data
            total += len(data)
            if total > expansion_limit(counted.count):
                raise UnreadableBytes(f"it expands over {MAX_EXPANSION} times, which real text does not. Unpack it.")
            if len(chunk) >= CHUNK_BYTES:
                yield chunk
                chunk = b""
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None):  # The disk is at fault, and not the file.
            raise
        if not isinstance(error, EOFError) and "Truncated" not in str(error):
            raise UnreadableBytes(f"the compressed data is damaged ({error}). Fetch the file again.") from None
        yield chunk
        raise EOFError from None
    yield chunk
