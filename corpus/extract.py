"""Turns a corpus file into parts of clean text, which are cached by the file's content and its reading options.

A large file is first cut into pieces, which are read in parallel. Each piece gives parts of up to 16 Mi characters.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, Store
from corpus.filters.drops import Drops
from corpus.filters.normal_form import normal_form
from corpus.readers import read_documents
from corpus.readers.detection import format_of
from corpus.readers.document import Document
from corpus.readers.files.pieces import is_worth_cutting, pieces_of
from corpus.readers.files.text_file import WHOLE, Piece, TextFile
from corpus.readers.files.verified_file import block_checksums, open_verified
from corpus.samples.part_files import write_part
from corpus.samples.queries import with_query_in_text
from corpus.samples.ragged_arrays import offsets_of, to_arrow
from corpus.sources.files import CorpusFile

VERSION = 3
CHECKSUMS = "checksums"
PART_CHARACTERS, PART_DOCUMENTS = 16 << 20, 200_000


class FilePiece(NamedTuple):
    file: CorpusFile
    piece: Piece
    checksums: Path | None = None
    """If the user's own file is cut, this file in the store has the checksums of its blocks."""

    @property
    def spec(self) -> Spec:
        settings = self.file.options.model_dump() | {"piece": self.piece, "max_documents": self.file.max_documents}
        return Spec("text", VERSION, settings, {"file": self.file.digest})


def cut(store: Store, file: CorpusFile) -> list[FilePiece]:
    """Returns the pieces of the file that can be read independently."""
    if not is_worth_cutting(file.size) or file.max_documents:
        return [FilePiece(file, WHOLE)]

    def find_pieces(folder: Path) -> Counters:
        if not file.content.is_stored:
            (folder / CHECKSUMS).write_bytes(block_checksums(file.content.path, file.digest))
        with _open(file, folder / CHECKSUMS) as stream:
            return {"pieces": [list(piece) for piece in pieces_of(stream, file.name, file.options)]}

    settings = file.options.model_dump() | {"is_fetched": file.content.is_stored}
    found = store.build(Spec("pieces", VERSION, settings, {"file": file.digest}), find_pieces)
    checksums = None if file.content.is_stored else found.read_file(CHECKSUMS)
    return [FilePiece(file, Piece(*piece), checksums) for piece in found.counters["pieces"]]


def extract(store: Store, work: FilePiece) -> Output:
    def build(folder: Path) -> Counters:
        file, drops = work.file, Drops()
        documents = characters = 0
        with _open(file, work.checksums) as stream:
            text = TextFile(stream, file.name, file.options, drops, work.piece)
            read = islice(read_documents(text), file.max_documents)
            for index, part in enumerate(
                _in_parts(map(with_query_in_text, read) if file.options.finds_queries else read)
            ):
                write_part(_table(part), folder / f"part-{index:05}.arrow")
                documents += len(part)
                characters += sum(len(document.text) for document in part)
        return {
            "format": format_of(text).name,
            "documents": documents,
            "characters": characters,
            "drops": drops.model_dump(),
        }

    return store.build(work.spec, build)


def _open(file: CorpusFile, checksums: Path | None) -> AbstractContextManager[BinaryIO]:
    """Verifies and opens a download. The user's own file can change at any time, and is verified as it is read."""
    path = file.content.read()
    if file.content.is_stored:
        return path.open("rb")
    return open_verified(path, checksums.read_bytes() if checksums else block_checksums(path, file.digest))


def _table(documents: list[Document]) -> pa.Table:
    """Returns the texts, each with a hash for finding copies and a hash for deciding whether it is held out."""
    texts = [document.text.encode() for document in documents]
    hashes = [hashlib.sha256(normal_form(document.text)).digest()[:16] for document in documents]
    # An article is held out or not by its title, so that it keeps its side when it is edited.
    split_hashes = [
        hashlib.sha256(document.title.encode(errors="replace") if document.title else text).digest()[8:16]
        for document, text in zip(documents, texts, strict=True)
    ]
    offsets = offsets_of(np.fromiter(map(len, texts), np.int64))
    columns = {
        "content_hash": pa.Array.from_buffers(pa.binary(16), len(texts), [None, pa.py_buffer(b"".join(hashes))]),
        "split_hash": to_arrow(np.frombuffer(b"".join(split_hashes), ">u8").astype(np.uint64)),
        "text": pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _in_parts(documents: Iterable[Document]) -> Iterator[list[Document]]:
    part: list[Document] = []
    characters = 0
    for document in documents:
        part.append(document)
        characters += len(document.text)
        if characters >= PART_CHARACTERS or len(part) >= PART_DOCUMENTS:
            yield part
            part, characters = [], 0
    if part:
        yield part
