"""A part of text becomes token ids with sentence lengths, cached by the text and the tokenizer."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sentencex
from tokenizers import Tokenizer

from bert_core.manifest import Counters, FileEntry
from bert_core.store import Output, Spec, Store
from corpus.arrays import list_array, offsets_of
from corpus.tokenizer import load_tokenizer

VERSION = 1
TOKENS_FILE = "tokens.parquet"
TOKENS_SCHEMA = pa.schema(
    [("split_hash", pa.uint64()), ("ids", pa.list_(pa.int32())), ("sentence_lengths", pa.list_(pa.int32()))]
)
BATCH_SENTENCES = 4096  # the library's encodings take far more memory than their ids


class TextPart(NamedTuple):
    output: Output
    entry: FileEntry


def encode(store: Store, tokenizer: Output, language: str, part: TextPart) -> Output:
    def build(folder: Path) -> Counters:
        tokenizer.read()
        text = pq.read_table(part.output.read_file(part.entry.path))
        documents = [split_sentences(document, language) for document in text["text"].to_pylist()]
        ids, lengths = _encode_sentences(load_tokenizer(tokenizer.folder), list(chain.from_iterable(documents)))

        # Sentences and documents made only of characters that the normaliser removes have no tokens.
        document_of_sentence = np.repeat(np.arange(len(documents)), [len(sentences) for sentences in documents])
        sentence_counts = np.bincount(document_of_sentence[lengths > 0], minlength=len(documents))
        token_counts = np.bincount(document_of_sentence, lengths, minlength=len(documents)).astype(np.int64)
        columns = [
            text["split_hash"],
            list_array(ids, offsets_of(token_counts)),
            list_array(lengths[lengths > 0], offsets_of(sentence_counts)),
        ]
        table = pa.table(columns, TOKENS_SCHEMA).filter(token_counts > 0)
        pq.write_table(table, folder / TOKENS_FILE, compression="zstd")
        hashes = table["split_hash"].to_numpy()
        return {
            "documents": len(table),
            "tokens": len(ids),
            "hash_range": [int(hashes.min()), int(hashes.max())] if len(table) else [],
            "drops": {"no tokens": len(documents) - len(table)},
        }

    inputs = {"text": part.entry.sha256, "tokenizer": tokenizer.digest()}
    return store.build(Spec("tokens", VERSION, {"language": language}, inputs), build)


def split_sentences(document: str, language: str) -> list[str]:
    """Pieces that join to the document. White space leads the next piece, which is where BPE expects it."""
    sentences = []
    space = ""
    for paragraph in document.split("\n"):
        for piece in _pieces(paragraph, language):
            if body := piece.rstrip():
                sentences.append(space + body)
                space = ""
            space += piece[len(body) :]
        space += "\n"
    return sentences


def _pieces(paragraph: str, language: str) -> Iterator[str]:
    pieces = sentencex.segment(language, paragraph)
    yield from pieces if "".join(pieces) == paragraph else [paragraph]


def _encode_sentences(tokenizer: Tokenizer, sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
    ids, lengths = [], []
    for start in range(0, len(sentences), BATCH_SENTENCES):
        encodings = tokenizer.encode_batch_fast(sentences[start : start + BATCH_SENTENCES], add_special_tokens=False)
        batch = [encoding.ids for encoding in encodings]
        ids.append(np.fromiter(chain.from_iterable(batch), np.int32))
        lengths.append(np.fromiter(map(len, batch), np.int32))
    return np.concatenate(ids), np.concatenate(lengths)
