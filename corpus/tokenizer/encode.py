"""Tokenizes a part of the text. The ids are cached by text and tokenizer, so all sequence lengths share them."""

import functools
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from bert_core.storage.manifest import Counters, FileEntry
from bert_core.storage.store import Output, Spec, Store
from corpus.samples.part_files import read_part, write_part
from corpus.samples.queries import split_query
from corpus.samples.ragged_arrays import rows_of, to_arrow
from corpus.samples.sentences import split_document
from corpus.shards import IS_PAIR
from corpus.tokenizer.batch_tokenizer import BatchTokenizer

VERSION = 1
TOKENS_FILE = "tokens.arrow"


class TextPart:
    """One file of documents in the output of extraction."""

    def __init__(self, output: Output, entry: FileEntry) -> None:
        # Each part is sent to a task of its own, which has no use for the list of a large output's other files.
        self.output = replace(output, manifest=output.manifest.model_copy(update={"files": [entry], "counters": {}}))
        self.entry = entry

    def read(self) -> pa.Table:
        return read_part(self.output.read_file(self.entry.path))


def encode(
    store: Store, tokenizer: Output, language: str | None, part: TextPart, *, has_queries: bool = False
) -> Output:
    """Stores each document's ids, in the text's order. With a `language` it also finds sentences, which pairs need.

    With `has_queries`, a document's ids begin with those of its title or query, which are counted.
    """

    def build(folder: Path) -> Counters:
        encoder = _encoder(tokenizer.read()[0].parent, tokenizer.digest())
        text = part.read()
        documents = (document.as_py() for document in text["text"])
        table = text.drop_columns("text")
        if language:
            sentences = [split_document(document, language) for document in documents]
            ids, lengths = encoder.encode(list(chain.from_iterable(sentences)))
            # A sentence made only of characters that the normaliser removes has no tokens.
            document_of_sentence = np.repeat(np.arange(len(text)), list(map(len, sentences)))
            sentence_counts = np.bincount(document_of_sentence[lengths > 0], minlength=len(text))
            sentence_lengths = rows_of(lengths[lengths > 0].astype(np.int32), sentence_counts)
            table = table.append_column("sentence_lengths", sentence_lengths)
            lengths = np.bincount(document_of_sentence, lengths, minlength=len(text)).astype(np.int64)
        elif has_queries:
            queried = list(map(split_query, documents))
            ids, lengths = encoder.encode([text for each in queried for text in (each.query, each.text)])
            table = table.append_column("query_length", to_arrow(lengths[::2].astype(np.int32)))
            table = table.append_column(IS_PAIR, to_arrow(np.array([each.is_pair for each in queried], np.int8)))
            lengths = lengths[::2] + lengths[1::2]
        else:
            ids, lengths = encoder.encode(text["text"].to_pylist())
        table = table.append_column("length", to_arrow(lengths.astype(np.int32)))
        write_part(table.append_column("ids", rows_of(ids, lengths)), folder / TOKENS_FILE)
        return {"documents": len(table), "tokens": len(ids), "slow_because": encoder.fallback_reason}

    inputs = {"text": part.entry.sha256, "tokenizer": tokenizer.digest()}
    settings = {"language": language, **({"has_queries": True} if has_queries else {})}
    return store.build(Spec("tokens", VERSION, settings, inputs), build)


@functools.lru_cache(maxsize=1)
def _encoder(folder: Path, digest: str) -> BatchTokenizer:
    """Keeps the last tokenizer, since loading one takes longer than encoding a small file."""
    return BatchTokenizer(folder)
