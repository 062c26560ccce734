"""Cuts a large file into pieces that can be read alone: at records, or in a multistream dump at its streams."""

import bz2
import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import BinaryIO

from corpus.readers import mediawiki
from corpus.readers.detection import format_of
from corpus.readers.files.compression import BZIP2_STREAM, is_compressed
from corpus.readers.files.decoding import ASCII, WIDE
from corpus.readers.files.text_file import WHOLE, Piece, TextFile
from corpus.readers.options import ReadOptions

PIECE_BYTES = 12 << 20
BZIP2_PIECE_BYTES = 8 << 20
SEARCH_BYTES = 4 << 20
"""A place to cut is looked for this far. A stream of 100 pages has well under a megabyte."""


def is_worth_cutting(size: int) -> bool:
    return size > 1.5 * min(PIECE_BYTES, BZIP2_PIECE_BYTES)


def pieces_of(stream: BinaryIO, name: str, options: ReadOptions) -> list[Piece]:
    """Returns the file's pieces, which depend on the file alone and never on the number of workers."""
    size = stream.seek(0, 2)
    stream.seek(0)
    start = stream.read(16)
    stream.seek(0)
    file = TextFile(stream, name, options)
    kind = format_of(file)
    find_cut: Callable[[bytes], int | None]
    if not kind.boundary:
        return [WHOLE]
    if BZIP2_STREAM.match(start) and kind.read is mediawiki.read:
        step, find_cut = BZIP2_PIECE_BYTES, _stream_of_pages
    elif not is_compressed(start):
        step, find_cut = PIECE_BYTES, partial(_end_of_match, re.compile(kind.boundary))
    else:
        return [WHOLE]

    encoding = _encoding_of(stream, name, options)
    if encoding.startswith((*WIDE, "iso2022")):  # A piece of such a file cannot be decoded without what precedes it.
        return [WHOLE]

    cuts: list[int] = []
    for offset in range(step, size - step // 2, step):
        stream.seek(offset)
        found = find_cut(stream.read(min(SEARCH_BYTES, step)))
        if found is not None:
            cuts.append(offset + found)
        elif not cuts and offset > 3 * step:  # The file is one stream, and looking further would read it all.
            break
    return [Piece(start, end, encoding) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def _encoding_of(stream: BinaryIO, name: str, options: ReadOptions) -> str:
    """Reads as far as the first bytes beyond ASCII, where the encoding is chosen."""
    stream.seek(0)
    file = TextFile(stream, name, options)
    return next((file.encoding for _ in file.chunks() if file.encoding), ASCII)


def _end_of_match(boundary: re.Pattern[bytes], data: bytes) -> int | None:
    match = boundary.search(data)
    return match.end() if match else None


def _stream_of_pages(data: bytes) -> int | None:
    """Finds a bzip2 stream that starts with a page. Parallel compressors write streams that start anywhere."""
    for match in islice(BZIP2_STREAM.finditer(data), 3):
        try:
            if bz2.BZ2Decompressor().decompress(data[match.start() :], 64).lstrip().startswith(b"<page>"):
                return match.start()
        except OSError:
            continue
    return None
