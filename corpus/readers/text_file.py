"""Bytes become text: decompression, byte-order marks and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, BinaryIO

from bert_core.errors import UserError

CHUNK_BYTES = 1 << 18
MAX_RECORD_CHARACTERS = 64 << 20

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {b"BZh": bz2.open, b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}
_OTHER_FORMATS = {
    b"PAR1": "Parquet",
    b"PK\x03\x04": "a ZIP archive or an Office document",
    b"%PDF": "a PDF",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x89HDF": "HDF5",
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class TextFile:
    """A file's text with LF line ends, streamed once. `head` shows its start without using it up."""

    def __init__(self, stream: BinaryIO, name: str, text_field: str = "text") -> None:
        self.name = name
        self.text_field = text_field
        self._rest = self._decode(self._decompress(stream))
        self.head = next(self._rest, "")

    def chunks(self) -> Iterator[str]:
        return chain([self.head], self._rest)

    def lines(self) -> Iterator[tuple[int, str]]:
        number = 0
        pending: list[str] = []
        for chunk in self.chunks():
            *ended, rest = chunk.split("\n")
            if ended:
                ended[0] = "".join([*pending, ended[0]])
                pending = []
                yield from enumerate(ended, number + 1)
                number += len(ended)
            pending.append(rest)
            self.check_record_size(sum(map(len, pending)), number + 1)
        if last := "".join(pending):
            yield number + 1, last

    def check_record_size(self, characters: int, line: int) -> None:
        if characters > MAX_RECORD_CHARACTERS:
            raise self.error(
                f"one line or document is longer than {MAX_RECORD_CHARACTERS:,} characters. Split it.", line
            )

    def error(self, problem: str, line: int | None = None) -> UserError:
        return UserError(f"{self.name}{f', line {line}' if line else ''}: {problem}")

    def _decompress(self, stream: BinaryIO) -> Iterator[bytes]:
        source: Any = io.BufferedReader(stream)
        start = source.peek(16)
        for magic, decompressor in _DECOMPRESSORS.items():
            # Text can start with "BZh" too; bzip2 follows it with a digit and the mark of a block or of the end.
            if start.startswith(magic) and (magic != b"BZh" or start[4:6] in (b"1A", b"\x17r")):
                source = decompressor(source)
        with self._explaining_damage():
            yield from iter(lambda: source.read(CHUNK_BYTES), b"")

    def _decode(self, chunks: Iterator[bytes]) -> Iterator[str]:
        first = next(chunks, b"")
        for magic, kind in _OTHER_FORMATS.items():
            if first.startswith(magic):
                raise self.error(f"this is {kind}. Give text, plain or compressed with gzip, bzip2 or xz.")
        encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if first.startswith(mark)), "utf-8-sig")
        if encoding == "utf-8-sig" and b"\0" in first[:4096]:
            raise self.error("this is binary data, an archive, or UTF-16 without a byte-order mark. Give UTF-8 text.")
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        line = 1
        for chunk in chain([first], chunks, [b""]):
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                if not chunk:
                    raise self.error("the file is cut off inside a character. Copy it again.", line) from None
                line += error.object[: error.start].count(b"\n")
                raise self.error(f"this is not {error.encoding.upper()} text. Save the file as UTF-8.", line) from None
            line += text.count("\n")
            yield text.replace("\ufeff", "")  # files joined by `cat` have a mark at each seam

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except EOFError:
            raise self.error("the compressed data is cut off. Download or copy the file again.") from None
        except (OSError, lzma.LZMAError, zlib.error) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the file's
                raise
            raise self.error(f"the compressed data is damaged ({error}). Download or copy the file again.") from None
