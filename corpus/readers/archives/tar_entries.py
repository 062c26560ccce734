"""Lists a tar archive's files in the order in which they are stored, in one pass that needs no disk."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Self

from corpus.readers.archives.members import Entry, Limits, is_wanted, path_of
from corpus.readers.files.byte_streams import stream_of
from corpus.readers.files.text_file import TextFile
from corpus.readers.plain_text import SMALL_FILE_BYTES


class _Damaged(Exception):
    pass


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """Left to itself, `tarfile` silently passes over a damaged header."""
        try:
            return super().fromtarfile(archive)
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            raise _Damaged(error) from None


def is_tar(start: bytes) -> bool:
    if b"\0" not in start[: tarfile.BLOCKSIZE]:
        return False
    with suppress(tarfile.HeaderError):
        return bool(tarfile.TarInfo.frombuf(start[: tarfile.BLOCKSIZE], "utf-8", "replace"))
    return start.startswith(b"ustar", 257)


def entries(file: TextFile, limits: Limits) -> Iterator[Entry]:
    """Holds back a small first file until it is known whether there is a second, which decides how text is cut."""
    found = _entries(file, limits)
    if (first := next(found, None)) and first.size < SMALL_FILE_BYTES:
        try:
            first = first._replace(chunks=iter(list(first.chunks)))
        except EOFError:
            first = None
        second = next(found, None)
        yield from filter(None, [first and first._replace(has_company=bool(second)), second])
    elif first:
        yield first
    yield from found


def _entries(file: TextFile, limits: Limits) -> Iterator[Entry]:
    tail = b""

    def chunks() -> Iterator[bytes]:
        nonlocal tail
        for chunk in file.byte_chunks():
            limits.note_arrival(file, len(chunk))
            tail = (tail + chunk[-2 * tarfile.BLOCKSIZE :])[-2 * tarfile.BLOCKSIZE :]
            yield chunk

    try:
        # Archives that were joined with `cat` have blocks of zeros between them.
        with tarfile.open(fileobj=stream_of(chunks()), mode="r|", tarinfo=_Header, ignore_zeros=True) as archive:
            while header := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                limits.add(members=1)
                limits.require_size(header.size)  # Its ratio is not known, as only the start of the file may be here.
                if not header.isdir() and is_wanted(file, path := path_of(header.name), is_regular=header.isfile()):
                    yield Entry(path, header.size, _chunks(file, archive.extractfile(header)))
        is_whole = tail.endswith(bytes(tarfile.BLOCKSIZE))
    except tarfile.ReadError:
        is_whole = False
    except (_Damaged, tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise file.error(f"the tar archive is damaged ({str(error)[:100]}). Fetch it again.") from None
    if not is_whole:
        file.cut_off("the tar archive is cut off")


def _chunks(file: TextFile, member: IO[bytes] | None) -> Iterator[bytes]:
    assert member
    try:
        while chunk := member.read(io.DEFAULT_BUFFER_SIZE):
            yield chunk
    except tarfile.TarError:
        file.cut_off("the tar archive is cut off")
        raise EOFError from None
