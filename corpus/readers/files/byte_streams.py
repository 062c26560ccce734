"""Hands a file's decompressed bytes to the libraries that read binary formats, in the form that each one needs."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from corpus.readers.files.compression import is_compressed
from corpus.readers.files.text_file import TextFile


class ChunkReader(io.RawIOBase):
    """Presents chunks of bytes as a stream."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


def stream_of(chunks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(ChunkReader(chunks))


def is_plain(file: TextFile) -> bool:
    """Tells whether the file's own stream can be read at any place, being neither compressed nor still arriving."""
    if not file.stream.seekable():
        return False
    position = file.stream.tell()
    file.stream.seek(0)
    start = file.stream.read(16)
    file.stream.seek(position)
    return not is_compressed(start)


@contextmanager
def seekable(file: TextFile) -> Iterator[BinaryIO]:
    """Opens a file whose format is read from its end. If need be, it is copied to a temporary file with no name."""
    if is_plain(file):
        file.stream.seek(0)
        yield file.stream
        return
    with tempfile.TemporaryFile() as copy:
        copy.writelines(file.byte_chunks())
        copy.seek(0)
        yield copy


def all_bytes(file: TextFile, most: int, kind: str) -> bytes:
    """`kind` says what the file is, as in "a PDF"."""
    data = io.BytesIO()
    for chunk in file.byte_chunks():
        if data.tell() + len(chunk) > most:
            raise file.error(f"{kind} may have {most >> 20} MiB at most. Split it, or move it out of the corpus.")
        data.write(chunk)
    return data.getvalue()
