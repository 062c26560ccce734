"""Turns a corpus file into parts of clean text, which are cached by the file's content and its reading options.

A large file is first cut into pieces, which are read in parallel, and many small files are read in bundles. Each piece
or bundle gives parts of up to 16 Mi characters.
"""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from bert_core.cluster.parallel import map_parts
from bert_core.files import json_digest
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, Store
from corpus.filters.drops import Drops
from corpus.filters.normal_form import normal_form
from corpus.readers import VERSION, read_documents
from corpus.readers.detection import format_of
from corpus.readers.document import Document
from corpus.readers.files.pieces import is_worth_cutting, pieces_of
from corpus.readers.files.text_file import WHOLE, Piece, TextFile
from corpus.readers.files.verified_file import block_checksums, open_verified
from corpus.samples.part_files import write_part
from corpus.samples.queries import with_query_in_text
from corpus.samples.ragged_arrays import offsets_of, to_arrow
from corpus.sources.files import CorpusFile

CHECKSUMS = "checksums"
PART_CHARACTERS, PART_DOCUMENTS = 16 << 20, 200_000
FEW_FILES = 100
"""Up to this many files are each cached alone. A part has a fixed cost of some milliseconds, so more are bundled."""
BUNDLE_BYTES, BUNDLE_FILES = 4 << 20, 500
"""On average, a bundle ends after this many bytes or files."""
MOST_BUNDLE_BYTES = 6 << 20


class FilePiece(NamedTuple):
    file: CorpusFile
    piece: Piece
    checksums: Path | None = None
    """If the user's own file is cut, this file in the store has the checksums of its blocks."""


Bundle = list[FilePiece]
"""These pieces have the same weight, and are read and cached together."""


def bundles_of(store: Store, files: list[CorpusFile]) -> list[Bundle]:
    """Cuts the large files and bundles the small ones, keeping their order."""
    large = [file for file in files if _is_cut(file)]
    pieces = iter(map_parts(partial(_cut, store), large, "Opening", "files") if large else [])
    bundles: list[Bundle] = []
    room = 0
    for file in files:
        if _is_cut(file):
            bundles += [[piece] for piece in next(pieces)]
            room = 0
            continue
        if file.size >= room or file.weight != bundles[-1][0].file.weight:
            bundles.append([])
            room = MOST_BUNDLE_BYTES
        bundles[-1].append(FilePiece(file, WHOLE))
        room = 0 if len(files) <= FEW_FILES or _ends_bundle(file) else room - file.size
    return bundles


def _is_cut(file: CorpusFile) -> bool:
    return is_worth_cutting(file.size) and not file.max_documents


def _ends_bundle(file: CorpusFile) -> bool:
    """The file's own content decides, so adding, changing or removing a file leaves the other bundles as they are."""
    return zlib.crc32(file.digest.encode()) / 2**32 < max(file.size / BUNDLE_BYTES, 1 / BUNDLE_FILES)


def _cut(store: Store, file: CorpusFile) -> list[FilePiece]:
    """Returns the pieces of the file that can be read independently."""

    def find_pieces(folder: Path) -> Counters:
        if not file.content.is_stored:
            (folder / CHECKSUMS).write_bytes(block_checksums(file.content.path, file.digest))
        with _open(file, folder / CHECKSUMS) as stream:
            return {"pieces": [list(piece) for piece in pieces_of(stream, file.name, file.options)]}

    settings = file.options.model_dump() | {"is_fetched": file.content.is_stored}
    found = store.build(Spec("pieces", VERSION, settings, {"file": file.digest}), find_pieces)
    checksums = None if file.content.is_stored else found.read_file(CHECKSUMS)
    return [FilePiece(file, Piece(*piece), checksums) for piece in found.counters["pieces"]]


def extract(store: Store, bundle: Bundle) -> Output:
    def build(folder: Path) -> Counters:
        drops, formats = Drops(), Counter[str]()
        documents = characters = 0
        read = (document for work in bundle for document in _documents(work, drops, formats))
        for index, part in enumerate(_in_parts(read)):
            write_part(_table(part), folder / f"part-{index:05}.arrow")
            documents += len(part)
            characters += sum(len(document.text) for document in part)
        return {"formats": formats, "documents": documents, "characters": characters, "drops": drops.model_dump()}

    ways = [(work.file.options.model_dump(), work.piece, work.file.max_documents) for work in bundle]
    settings = {"options": bundle[0].file.options.model_dump(exclude={"suffix"}), "files": json_digest(ways)}
    inputs = {f"file {number}": work.file.digest for number, work in enumerate(bundle)}
    return store.build(Spec("text", VERSION, settings, inputs), build)


def _documents(work: FilePiece, drops: Drops, formats: Counter[str]) -> Iterator[Document]:
    """Yields a piece's documents. A file's first piece counts its format."""
    file = work.file
    with _open(file, work.checksums) as stream:
        text = TextFile(stream, file.name, file.options, drops, work.piece)
        documents = islice(read_documents(text), file.max_documents)
        yield from map(with_query_in_text, documents) if file.options.finds_queries else documents
        if not work.piece.start:
            formats[format_of(text).name] += 1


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
