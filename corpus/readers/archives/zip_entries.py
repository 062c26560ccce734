"""Lists a ZIP archive's files in the order of their names, as a folder's would be."""

import bz2
import copy
import errno
import io
import lzma
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from bert_core.errors import UserError
from corpus.readers.archives.members import Entry, Limits, is_wanted, member_name, path_of
from corpus.readers.files.byte_streams import seekable
from corpus.readers.files.text_file import TextFile
from corpus.readers.other_formats import refuse_package
from corpus.readers.word import is_word

_READ_BYTES = 4096
"""`zipfile` unpacks all the LZMA that it reads at once, so it is made to read little."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, OSError, ValueError, OverflowError)
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED = 0x41
_LOCAL_HEADER = re.compile(rb"PK\x03\x04.{26}([ -~]{1,40})", re.DOTALL)
_IN_PACKAGE = ("[Content_Types]", "mimetype", "_rels/", "docProps/", "customXml/", "word/", "xl/", "ppt/")


def is_zip(start: bytes) -> bool:
    return start.startswith((b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08"))


def format_name(file: TextFile) -> str:
    """Names a document that is a ZIP archive inside by its first members, since the full list is at the file's end."""
    names = [name.decode() for name in _LOCAL_HEADER.findall(file.first_bytes)]
    if not names or not names[0].startswith(_IN_PACKAGE):
        return "ZIP"
    refuse_package(file, names)
    if b"application/epub+zip" in file.first_bytes[:200]:
        return "EPUB"
    return "Word" if any(name.startswith("word/") for name in names) else "ZIP"


@contextmanager
def opened(file: TextFile, limits: Limits) -> Iterator[zipfile.ZipFile]:
    with seekable(file) as stream:
        limits.note_arrival(file, stream.seek(0, io.SEEK_END))
        try:
            archive = zipfile.ZipFile(stream)
        except (*_DAMAGE, NotImplementedError) as error:
            if _is_fault_of_disk(error):
                raise
            kind = "ZIP archive" if (name := format_name(file)) == "ZIP" else f"{name} document"
            raise file.error(f"the {kind} is damaged, cut off, or one part of several. Fetch it again.") from None
        with archive:
            unpacked = sum(info.file_size for info in archive.filelist)
            limits.require_room(members=len(archive.filelist), unpacked=unpacked)
            if is_word(archive):  # Its parts are unpacked by its library, and are no members.
                limits.add(unpacked=unpacked)
            else:
                limits.add(members=len(archive.filelist))
            refuse_package(file, archive.namelist())
            yield archive


def entries(file: TextFile, archive: zipfile.ZipFile) -> list[Entry]:
    is_book = "META-INF/container.xml" in archive.NameToInfo and "mimetype" in archive.NameToInfo
    found = []
    for info in archive.filelist:
        path, is_link = path_of(info.filename), stat.S_ISLNK(info.external_attr >> 16)
        if info.filename.endswith(("/", "\\")) or (is_book and path.suffix.lower() not in (".xhtml", ".html", ".htm")):
            continue
        if is_wanted(file, path, is_regular=not is_link):
            found.append(Entry(path, info.file_size, _chunks(file, archive, info)))
    if not is_book:  # A book's chapters are stored in their order.
        found.sort(key=lambda entry: entry.path.parts)
    return [entry._replace(has_company=len(found) > 1) for entry in found]


def _chunks(file: TextFile, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    def error(problem: str) -> UserError:
        return UserError(f"{member_name(file, path_of(info.filename))}: {problem}")

    if info.flag_bits & _ENCRYPTED:
        raise error("it is encrypted. Unpack the archive with its password.")
    if info.compress_type not in _METHODS:
        method = zipfile.compressor_names.get(info.compress_type, "an unknown method")  # type: ignore[attr-defined]
        raise error(f"it is compressed with {method}, which Python cannot read. Unpack the archive.")
    try:
        with _open_member(archive, info) as member:
            while chunk := member.read(_READ_BYTES):
                yield chunk
    except (*_DAMAGE, NotImplementedError) as damage:
        if _is_fault_of_disk(damage):
            raise
        raise error("its compressed data is damaged. Fetch the archive again.") from None


def _open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    """`zipfile` would unpack gigabytes from a few bytes of bzip2 in one step, so it is asked for the bare bytes."""
    if info.compress_type != zipfile.ZIP_BZIP2:
        return archive.open(info)
    packed = copy.copy(info)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, info.compress_size
    del packed.CRC  # It is that of the unpacked bytes, and bzip2 has checksums of its own.
    return bz2.open(archive.open(packed))


def _is_fault_of_disk(error: Exception) -> bool:
    """A damaged archive can point before the start of the file, which the system calls an invalid argument."""
    return getattr(error, "errno", None) not in (None, errno.EINVAL)
