"""Opens an archive's members as files of their own, and holds the whole archive to its limits."""

import io
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple, cast

from corpus.readers.files.byte_streams import ChunkReader
from corpus.readers.files.compression import MAX_EXPANSION, expansion_limit
from corpus.readers.files.text_file import TextFile
from corpus.readers.plain_text import SMALL_FILE_BYTES
from corpus.sources.local import is_stray
from corpus.sources.splits import is_evaluation_file

MAX_BYTES, MAX_MEMBERS, MAX_DEPTH = 64 << 30, 250_000, 3
LINK, EVALUATION = "files: a link or a device in an archive", "files: a data set's evaluation split"
_DATA_SET_SHARD = re.compile(r".*-\d{5}-of-\d{5}.*\.(arrow|parquet)")


class Entry(NamedTuple):
    path: PurePosixPath
    size: int
    chunks: Iterator[bytes]
    """They can be read until the archive's next entry is asked for."""
    has_company: bool = True


class Limits:
    """Counts the members and the unpacked bytes of an archive, together with those of all the archives inside it."""

    def __init__(self, outermost: TextFile) -> None:
        self._file = outermost
        self._members = self._unpacked = self._arrived = 0
        self._size = 0
        if outermost.stream.seekable():
            position = outermost.stream.tell()
            self._size = outermost.stream.seek(0, io.SEEK_END)
            outermost.stream.seek(position)

    @classmethod
    def of(cls, archive: TextFile) -> "Limits":
        return archive.limits if isinstance(archive, Member) else cls(archive)

    def note_arrival(self, archive: TextFile, size: int) -> None:
        """The size of a file that is still being fetched is taken to be what has been read of it."""
        if archive is self._file and not self._size:
            self._arrived += size

    def add(self, *, members: int = 0, unpacked: int = 0) -> None:
        self._members += members
        self._unpacked += unpacked
        self.require_room()

    def require_room(self, *, members: int = 0, unpacked: int = 0) -> None:
        """Refuses the archive if it could not take so many more, so that its own listing can refuse it at once."""
        members, unpacked = self._members + members, self._unpacked + unpacked
        if members > MAX_MEMBERS:
            raise self._file.error(f"an archive may have {MAX_MEMBERS:,} members at most. Unpack it, or split it.")
        self.require_size(unpacked)
        if unpacked > expansion_limit(self._size or self._arrived):
            raise self._file.error(f"it expands over {MAX_EXPANSION} times, which real text does not. Unpack it.")

    def require_size(self, unpacked: int) -> None:
        if unpacked > MAX_BYTES:
            raise self._file.error(f"an archive may unpack to {MAX_BYTES >> 30} GiB at most. Unpack it, or split it.")


class Member(TextFile):
    """A file in an archive. It is read as it would be in a folder, and its bytes count once they are decompressed."""

    def __init__(self, archive: TextFile, entry: Entry, limits: Limits) -> None:
        self.limits = limits
        self.depth: int = archive.depth + 1 if isinstance(archive, Member) else 1
        if self.depth > MAX_DEPTH:
            raise archive.error(f"archives are nested over {MAX_DEPTH} deep. Unpack the outer ones.")
        among_many = entry.has_company and entry.size < SMALL_FILE_BYTES
        options = archive.options.model_copy(update={"suffix": None, "among_many": among_many})
        name = member_name(archive, entry.path)
        stream = cast(BinaryIO, ChunkReader(entry.chunks))  # A buffer would lose what precedes a cut.
        super().__init__(stream, name, options.for_file(entry.path.name), archive.drops)

    def _decompress(self) -> Iterator[bytes]:
        for chunk in super()._decompress():
            self.limits.add(unpacked=len(chunk))
            yield chunk


def path_of(name: str) -> PurePosixPath:
    """Returns a member's name in a form that is safe to print. It is never used as a path on the disk."""
    printable = "".join(letter if letter.isprintable() else "\ufffd" for letter in name[:1000])
    return PurePosixPath(printable.replace("\\", "/").lstrip("/"))


def member_name(archive: TextFile, path: PurePosixPath) -> str:
    return f"{archive.name}/{path}"


def is_wanted(archive: TextFile, path: PurePosixPath, *, is_regular: bool) -> bool:
    """Leaves out what a folder's listing would, and counts those members that might have had text."""
    if path.name == "state.json" or any(is_stray(part) for part in path.parts if part != ".."):
        return False
    if not is_regular:
        archive.drops.add(LINK, member_name(archive, path))
    elif _DATA_SET_SHARD.fullmatch(path.name) and is_evaluation_file("/".join(path.parts[-2:])):
        archive.drops.add(EVALUATION, member_name(archive, path))
    else:
        return True
    return False
