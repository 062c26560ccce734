"""Trains a WordPiece vocabulary on a bounded sample of the corpus."""

import string
from collections.abc import Iterable, Iterator
from pathlib import Path

from tokenizers import Tokenizer, normalizers, trainers

from bert_core.events import say
from bert_core.files import json_digest
from bert_core.settings import TokenizerSettings
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, Store
from corpus.filters.overlap import quoting_rows
from corpus.samples.part_files import read_part
from corpus.tokenizer.files import BERT_SPECIALS, save_tokenizer, wordpiece

SAMPLE_CHARACTERS = 100_000_000
LONGEST_WORD = 400
"""BERT gives up on a word at 100 characters, and in Thai or Khmer a whole clause is one."""


def train_tokenizer(
    store: Store, settings: TokenizerSettings, texts: list[Output], corpus_digest: str, dev_texts: tuple[str, ...]
) -> Output:
    """Trains a tokenizer and stores it as an output of its own, since the same text never gives it twice.

    It learns nothing from the documents that quote one of `dev_texts`.
    """

    def build(folder: Path) -> Counters:
        say(f"Training a WordPiece vocabulary of up to {settings.vocab_size:,} tokens")
        tokenizer = trained_on(_sample(texts, dev_texts), settings)
        save_tokenizer(tokenizer, BERT_SPECIALS, folder)
        return {"size": tokenizer.get_vocab_size()}

    inputs = {"corpus": corpus_digest} | ({"dev": json_digest(dev_texts)} if dev_texts else {})
    return store.build(Spec("tokenizer", 1, settings.keyed(), inputs), build)


def trained_on(texts: Iterable[str], settings: TokenizerSettings) -> Tokenizer:
    tokenizer = wordpiece(None, lowercase=settings.lowercase, strip_accents=settings.strip_accents)
    # Composed and decomposed accents must be one letter, as they are to a reader.
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), tokenizer.normalizer])
    # A model that loses its own vocabulary should still read the signs that a small corpus happens to lack.
    signs = list(string.punctuation) if settings.relearn else []
    letters = (settings.vocab_size - len(signs)) // 3  # Each letter can take two entries, with and without "##".
    trainer = trainers.WordPieceTrainer(
        vocab_size=settings.vocab_size,
        min_frequency=settings.min_count or 0,
        special_tokens=list(BERT_SPECIALS.values()),
        initial_alphabet=signs,
        limit_alphabet=len(signs) + letters,
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.model.max_input_chars_per_word = LONGEST_WORD
    return tokenizer


def _sample(texts: list[Output], dev_texts: tuple[str, ...]) -> Iterator[str]:
    """Yields the paragraphs of evenly spaced documents, up to about `SAMPLE_CHARACTERS` in all."""
    stride = 1 + sum(text.counters["characters"] for text in texts) // SAMPLE_CHARACTERS
    seen = 0
    for text in texts:
        for part in text.read():
            column = read_part(part)["text"]
            documents = column[-seen % stride :: stride].to_pylist()
            quoting = set(quoting_rows(dev_texts, documents)) if dev_texts else set()
            for row, document in enumerate(documents):
                if row not in quoting:
                    yield from document.split("\n")  # The trainer buffers texts by count, not by size.
            seen += len(column)
