"""A corpus file becomes parts of clean text, cached by the file's content."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bert_core.errors import UserError
from bert_core.files import file_digest
from bert_core.manifest import Counters
from bert_core.store import Output, Spec, Store
from corpus.readers import read_documents
from corpus.readers.document import Document, Drops
from corpus.sources.files import CorpusFile

VERSION = 1
PART_CHARACTERS = 16 << 20
TEXT_SCHEMA = pa.schema([("split_hash", pa.uint64()), ("text", pa.large_string())])


def documents_of(file: CorpusFile, text_field: str, drops: Drops) -> Iterator[Document]:
    with file.path.open("rb") as stream:
        yield from islice(read_documents(stream, file.name, text_field, drops), file.max_documents)


def extract(store: Store, text_field: str, file: CorpusFile) -> Output:
    def build(folder: Path) -> Counters:
        if file.stored:
            Output.open(file.path.parent).read()
        drops: Drops = Counter()
        documents = characters = 0
        for index, part in enumerate(_in_parts(documents_of(file, text_field, drops))):
            columns = [[document.split_hash for document in part], [document.text for document in part]]
            pq.write_table(pa.table(columns, TEXT_SCHEMA), folder / f"part-{index:05}.parquet", compression="zstd")
            documents += len(part)
            characters += sum(len(document.text) for document in part)
        if not file.stored and file_digest(file.path) != file.sha256:
            raise UserError(f"{file.name} changed during the run. Run again once it is fully written.")
        return {"documents": documents, "characters": characters, "drops": dict(drops)}

    settings = {"text_field": text_field, "max_documents": file.max_documents}
    return store.build(Spec("text", VERSION, settings, {"file": file.sha256}), build)


def _in_parts(documents: Iterable[Document]) -> Iterator[list[Document]]:
    part: list[Document] = []
    characters = 0
    for document in documents:
        part.append(document)
        characters += len(document.text)
        if characters >= PART_CHARACTERS:
            yield part
            part, characters = [], 0
    if part:
        yield part
