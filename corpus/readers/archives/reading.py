"""Reads each member of an archive as a file, so that the archive gives the documents that its folder would."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bert_core.errors import Problems
from corpus.readers import document_id, read_documents, word
from corpus.readers.archives import tar_entries, zip_entries
from corpus.readers.archives.members import Entry, Limits, Member, member_name
from corpus.readers.document import Document
from corpus.readers.files.text_file import TextFile
from corpus.readers.format import Format, Sample
from corpus.readers.other_formats import NotText, is_site_file
from corpus.readers.skimming import FILE_CHARACTERS, skim, up_to

NOT_TEXT = "files: no text, such as an image or a script"
_READ_FROM_THE_END = (".pdf", ".docx", ".epub", ".zip")


def find_format(file: TextFile) -> Format | None:
    if zip_entries.is_zip(file.first_bytes):
        name = zip_entries.format_name(file)
        return Format(name, _read_zip, is_archive=name != "Word", skim=_skim_zip, sample=_sample_zip)
    if tar_entries.is_tar(file.first_bytes):
        return Format("tar", _read_tar, is_archive=True, skim=_skim_tar)
    return None


def _read_tar(file: TextFile) -> Iterator[Document]:
    return _documents(file, tar_entries.entries(file, limits := Limits.of(file)), limits)


def _skim_tar(file: TextFile, problems: Problems) -> Iterator[int]:
    return _skim(file, tar_entries.entries(file, limits := Limits.of(file)), limits, problems)


def _read_zip(file: TextFile) -> Iterator[Document]:
    with zip_entries.opened(file, limits := Limits.of(file)) as archive:
        if word.is_word(archive):
            yield from word.read(file, archive)
        else:
            yield from _documents(file, zip_entries.entries(file, archive), limits)


def _skim_zip(file: TextFile, problems: Problems) -> Iterator[int]:
    with zip_entries.opened(file, limits := Limits.of(file)) as archive:
        if word.is_word(archive):
            yield from word.skim(file, archive)
        else:
            yield from _skim(file, zip_entries.entries(file, archive), limits, problems)


def _sample_zip(file: TextFile, limit: int) -> Sample:
    """Reads members from all over the archive, since one kind of file may fill its start."""
    with zip_entries.opened(file, limits := Limits.of(file)) as archive:
        if word.is_word(archive):
            return Sample([document.text for document in word.read(file, archive)], 1)
        entries = zip_entries.entries(file, archive)
        total, taken, texts = sum(entry.size for entry in entries), 0, list[str]()
        for entry in entries[:: 1 + total // limit]:
            if entry.size > limit and entry.path.suffix.lower() not in _READ_FROM_THE_END:
                entry = entry._replace(chunks=_cut_off_at(entry.chunks, limit), size=limit, has_company=False)
            texts += [document.text for document in _documents(file, [entry], limits)]
            if (taken := taken + entry.size) > 2 * limit:
                break
        return Sample(texts, taken / total if total else 1)


def _cut_off_at(chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[:size]
        if (size := size - len(chunk)) <= 0:
            raise EOFError


def _documents(archive: TextFile, entries: Iterable[Entry], limits: Limits) -> Iterator[Document]:
    for entry in _without_site_files(archive, entries):
        with _counting_what_is_no_text(archive, entry):
            member = Member(archive, entry, limits)
            for document in read_documents(member):
                yield document._replace(id=document_id(document, member.name))


def _skim(archive: TextFile, entries: Iterable[Entry], limits: Limits, problems: Problems) -> Iterator[int]:
    for entry in _without_site_files(archive, entries):
        with problems.noted(), _counting_what_is_no_text(archive, entry):
            yield from up_to(skim(Member(archive, entry, limits), problems), FILE_CHARACTERS * 16)
        limits.require_room()


def _without_site_files(archive: TextFile, entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        if is_site_file(name := member_name(archive, entry.path)) and not archive.options.text_documents:
            archive.drops.add(NOT_TEXT, name)
        else:
            yield entry


@contextmanager
def _counting_what_is_no_text(archive: TextFile, entry: Entry) -> Iterator[None]:
    try:
        yield
    except NotText:
        archive.drops.add(NOT_TEXT, member_name(archive, entry.path))
