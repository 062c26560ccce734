"""Presents a file, or a piece of one, to the readers as text, and reports their faults by file and line."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, BinaryIO, NamedTuple

from bert_core.errors import UserError
from corpus.filters.drops import BAD_RECORD, CUT_OFF, MAX_EXAMPLES, Drops
from corpus.readers.files.compression import UnreadableBytes, decompressed, is_compressed
from corpus.readers.files.decoding import Decoder
from corpus.readers.options import ReadOptions

MAX_RECORD_CHARACTERS = 64 << 20
BAD_RECORDS_BEFORE_GIVING_UP = 1000


class Piece(NamedTuple):
    """A range of a file's bytes that starts and ends between records."""

    start: int = 0
    end: int | None = None
    encoding: str | None = None
    """All pieces of a file are read in this encoding, which was chosen when the file was cut."""


WHOLE = Piece()


class TextFile:
    """Text that can be streamed once, with LF line ends. `head` is the whole file's start, even for a later piece."""

    def __init__(
        self,
        stream: BinaryIO,
        name: str,
        options: ReadOptions | None = None,
        drops: Drops | None = None,
        piece: Piece = WHOLE,
    ) -> None:
        self.stream = stream
        self.name = name
        self.options = options or ReadOptions()
        self.drops = Drops() if drops is None else drops
        self.piece = piece
        self.records = 0
        self.is_truncated = False
        self.parquet_schema: Any = None
        """This is Arrow's schema of a Parquet file, once its first row has been read."""
        self.keeps_every_row = False
        """If this is set, empty records are yielded too, and a bad one is an error."""
        self._is_at_unended_line = False
        self._guesses: set[str] = set()
        self._bad_records = 0
        self._first_bad_record: tuple[str, int] = ("", 0)

        self._head_of_file = None
        if piece.start:
            with self.from_start() as whole:
                self._head_of_file = whole.head
            stream.seek(piece.start)
        self._bytes = self._decompress()
        self.first_bytes = next(self._bytes, b"")
        self.is_parquet = self.first_bytes.startswith(b"PAR1") and b"\0" in self.first_bytes
        self.counted_unit = "row" if self.is_parquet else "line"
        """Messages give a record's place in this unit."""
        self._decoder = Decoder(self.options.encoding, piece.encoding)
        self._text = iter(()) if self.is_parquet else self._decode()

    @contextmanager
    def from_start(self) -> Iterator["TextFile"]:
        """Opens the whole file that this is a piece of, and afterwards puts the stream back where it was."""
        position = self.stream.tell()
        self.stream.seek(0)
        try:
            yield TextFile(self.stream, self.name, self.options, piece=Piece(encoding=self.piece.encoding))
        finally:
            self.stream.seek(position)

    @cached_property
    def _first_chunk(self) -> str:
        return next(self._text, "")

    @property
    def head(self) -> str:
        """Nothing is decoded until this or the text is asked for, so a binary format can take the bytes instead."""
        return self._first_chunk if self._head_of_file is None else self._head_of_file

    def starts_with(self, pattern: str) -> bool:
        """Tells whether the head matches the pattern, whatever its case and the white space before it."""
        return bool(re.match(rf"\s*+(?:{pattern})", self.head, re.IGNORECASE))

    @property
    def encoding(self) -> str | None:
        """It is None for as long as all that was read is ASCII."""
        return self._decoder.encoding

    @property
    def met_bad_bytes(self) -> bool:
        return self._decoder.met_bad_bytes

    def byte_chunks(self) -> Iterator[bytes]:
        return chain([self.first_bytes], self._bytes)

    def chunks(self) -> Iterator[str]:
        return chain([self._first_chunk], self._text)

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
        if (last := "".join(pending)) and not self.is_truncated:
            self._is_at_unended_line = True
            yield number + 1, last

    def check_record_size(self, characters: int, line: int) -> None:
        if characters > MAX_RECORD_CHARACTERS:
            advice = "Split it. A table that is one JSON object can be saved as JSON Lines."
            raise self.error(f"one record is longer than {MAX_RECORD_CHARACTERS:,} characters. {advice}", line)

    def error(self, problem: str, line: int | None = None) -> UserError:
        return UserError(f"{self._place(line)}: {problem}")

    def guess(self, wording: str) -> None:
        """Tells the user what was assumed, in words that follow "The file was"."""
        if wording not in self._guesses:
            self._guesses.add(wording)
            self.drops.guess(wording, self.name)

    def cut_off(self, problem: str, line: int | None = None) -> None:
        """Reports that the file ends early. That is an error, unless the user has asked to keep what is whole."""
        if not self.options.keep_truncated:
            raise self.error(
                f"{problem}. Fetch it again, or keep what is whole with --set corpus.keep_truncated=true.", line
            )
        if not self.is_truncated:
            self.drops.add(CUT_OFF, self.name)
        self.is_truncated = True

    def skip_record(self, problem: str, line: int, count: int = 1) -> None:
        if self.keeps_every_row:
            raise self.error(f"{problem}. Mend it, so that every row gets its answer.", line)
        if not self._bad_records:
            self._first_bad_record = problem, line
        self._bad_records += count
        is_example = self._bad_records <= MAX_EXAMPLES * count  # Only these get a line, which is slow to find.
        self.drops.add(BAD_RECORD, f"{self._place(line)}: {problem}" if is_example else "", count)
        if self._bad_records >= max(BAD_RECORDS_BEFORE_GIVING_UP, 10 * self.records):  # This is more than a burst.
            self.check_bad_share()

    def skip_unfinished_record(self, problem: str, line: int, count: int = 1) -> None:
        if self._is_at_unended_line or self.is_truncated:
            self.cut_off(f"the file is cut off: {problem}", line)
        else:
            self.skip_record(problem, line, count)

    def check_bad_share(self) -> None:
        total = self.records + self._bad_records
        if self._bad_records > self.options.max_bad_share * total:
            problem, line = self._first_bad_record
            raise self.error(
                f"{problem}. {self._bad_records:,} of {total:,} records are bad, which is over the "
                f"{self.options.max_bad_share * 100:g}% that may be skipped. Mend them, or raise corpus.max_bad_share.",
                line,
            )

    def _place(self, line: int | None) -> str:
        if not line:
            return self.name
        if not self.piece.start:
            return f"{self.name}, {self.counted_unit} {line}"
        position = self.stream.tell()
        try:
            self.stream.seek(0)
            if is_compressed(self.stream.read(16)):
                return f"{self.name}, line {line} after byte {self.piece.start:,}"
            self.stream.seek(0)
            before = sum(chunk.count(b"\n") for chunk in decompressed(self.stream, self.piece.start))
            return f"{self.name}, line {before + line}"
        finally:
            self.stream.seek(position)

    def _decompress(self) -> Iterator[bytes]:
        try:
            yield from decompressed(self.stream, None if self.piece.end is None else self.piece.end - self.piece.start)
        except EOFError:
            self.cut_off("the compressed data is cut off")
        except UnreadableBytes as error:
            raise self.error(str(error)) from None

    def _decode(self) -> Iterator[str]:
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        try:
            for text, following in pairwise(chain(self._decoder.texts(self.byte_chunks()), [None])):
                if (notice := self._decoder.notice) and not self.piece.start:
                    self.guess(notice)
                # Files joined by `cat` have a byte-order mark at each seam.
                yield line_ends.decode(text or "", final=not following).replace("\ufeff", "")
        except UnreadableBytes as error:
            raise self.error(str(error)) from None
