"""Sketches documents by MinHash, so that the Jaccard similarity of their word 5-grams can be estimated.

This is one-permutation hashing. Each 5-gram is hashed once, the hash's top bits choose one of 128 bins, and a sketch
is the least hash of each bin that has any. Words are compared without case or punctuation. In scripts without spaces,
each character counts as a word.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, Store
from corpus.filters.normal_form import folded
from corpus.samples.masking import scramble
from corpus.samples.part_files import read_part, write_part
from corpus.samples.ragged_arrays import flatten, offsets_of, positions_within, rows_of
from corpus.tokenizer.encode import TextPart

VERSION = 1
SKETCH_FILE = "minhash.arrow"
SHINGLE_WORDS = 5
BINS, _BIN_SHIFT = 128, 25
SIGNATURE = np.dtype((np.uint8, BINS))
BLOCK_BYTES, BLOCK_DOCUMENTS = 1 << 17, 1024
"""This much is hashed at once, which fits the processor's cache."""

_EMPTY = np.uint32(2**32 - 1)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ZERO_UNLESS_IN_WORDS = bytes(byte if byte > 127 or chr(byte).isalnum() else 0 for byte in range(256))


def _beginning_like(*ranges: str) -> np.ndarray:
    """Returns a table that tells from a character's first two bytes in UTF-8 whether it lies in one of the ranges."""
    table = np.zeros(1 << 16, bool)
    for characters in ranges:
        first, last = (int.from_bytes(character.encode()[:2]) for character in characters)
        table[first : last + 1] = True
    return table


# These are the signs of Latin-1, Arabic's comma and semicolon, general punctuation, and that of Chinese and Japanese.
_IS_PUNCTUATION = _beginning_like("\xa0\xbf", "\u060c\u060c", "\u061b\u061f", "\u2000\u207f", "\u3000\u303f")
# These are Thai, Lao and Tibetan; Burmese; Khmer; and kana and Chinese characters.
_IS_UNSPACED = _beginning_like("\u0e00\u0fff", "\u1000\u109f", "\u1780\u17ff", "\u3040\u9fff")


class Sketches(NamedTuple):
    """The sketches of several documents, laid end to end. A document with no words has an empty one."""

    hashes: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Sketches":
        hashes, lengths = [np.zeros(0, np.uint32)], [np.zeros(0, np.int64)]
        for block in _in_blocks(map(folded, texts)):
            least = _least_in_bins(*_word_hashes(block))
            hashes.append(least[least != _EMPTY])
            lengths.append((least != _EMPTY).sum(axis=1))
        return cls(np.concatenate(hashes), np.concatenate(lengths))

    @classmethod
    def read(cls, file: Path, rows: slice) -> "Sketches":
        return cls(*flatten(read_part(file)[rows]["hashes"]))

    def signatures(self) -> np.ndarray:
        """Returns a byte for each bin of each document, which is all that `similarity` needs. An empty bin has 0."""
        signatures = np.zeros(len(self.lengths), SIGNATURE)
        signatures[self._rows(), self.hashes >> _BIN_SHIFT] = self.hashes % 255 + 1
        return signatures

    def bands(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Hashes each band of `width` bins that is not empty, and returns those keys and their documents' rows."""
        rows = self._rows()
        starts = np.flatnonzero(np.diff(rows * BINS + (self.hashes >> _BIN_SHIFT) // width, prepend=-1))
        return np.add.reduceat(scramble(self.hashes), starts), rows[starts]

    def _rows(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Estimates the Jaccard similarity of signatures, as the share that agree of the bins that either one fills."""
    filled = np.count_nonzero(first | second, axis=-1)
    return np.asarray((filled - np.count_nonzero(first != second, axis=-1)) / filled)


def sketch(store: Store, part: TextPart) -> Output:
    """Stores the sketches of a part's documents. They depend on nothing but the text, so all settings share them."""

    def build(folder: Path) -> Counters:
        batches = part.read().select(["text"]).to_batches(BLOCK_DOCUMENTS)
        sketches = Sketches.of(text for batch in batches for text in batch["text"].to_pylist())
        write_part(pa.Table.from_arrays([rows_of(*sketches)], ["hashes"]), folder / SKETCH_FILE)
        return {}

    return store.build(Spec("minhash", VERSION, inputs={"text": part.entry.sha256}), build)


def _in_blocks(texts: Iterable[bytes]) -> Iterator[list[bytes]]:
    block: list[bytes] = []
    size = 0
    for text in texts:
        block.append(text)
        if (size := size + len(text)) >= BLOCK_BYTES or len(block) == BLOCK_DOCUMENTS:
            yield block
            block, size = [], 0
    if block:
        yield block


def _word_hashes(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Returns a hash of each word, and the number of words in each text."""
    data = b"\0".join([b"", *texts, bytes(8)]).translate(_ZERO_UNLESS_IN_WORDS)
    starts, lengths = _words_in(np.frombuffer(data, np.uint8))
    eight_bytes_at = np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))
    hashes = eight_bytes_at[starts] & _FIRST_BYTES[np.minimum(lengths, 8)]

    long = np.flatnonzero(lengths > 8)
    further = (lengths[long] - 1) // 8
    words, offsets = np.repeat(long, further), 8 + 8 * positions_within(further)
    rest = eight_bytes_at[starts[words] + offsets] & _FIRST_BYTES[np.minimum(lengths[words] - offsets, 8)]
    np.add.at(hashes, words, scramble(rest + offsets.astype(np.uint64) * _MULTIPLIER))

    text_starts = offsets_of(np.fromiter(map(len, texts), np.int64) + 1)
    return scramble(hashes), np.diff(np.searchsorted(starts, text_starts))


def _words_in(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each word starts, and its length in bytes. ASCII's spaces and punctuation are zero in `data`."""
    in_word = data != 0
    leads = np.flatnonzero(data >= 0xC0)
    beginnings = data[leads].astype(np.intp) << 8 | data[leads + 1]
    signs, unspaced = leads[_IS_PUNCTUATION[beginnings]], leads[_IS_UNSPACED[beginnings]]
    in_word[np.concatenate([signs, signs + 1, signs[data[signs] >= 0xE0] + 2])] = False

    goes_on = in_word[:-1] & in_word[1:]
    goes_on[np.concatenate([unspaced - 1, unspaced + 2])] = False
    starts = np.flatnonzero(in_word[1:] > goes_on) + 1
    return starts, np.flatnonzero(in_word[:-1] > goes_on) + 1 - starts


def _least_in_bins(words: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns a row of bins for each text. A text of fewer than five words is filled up to make one 5-gram."""
    missing = np.where(counts > 0, np.maximum(SHINGLE_WORDS - counts, 0), 0)
    words, counts = np.insert(words, np.repeat(np.cumsum(counts), missing), 0), counts + missing
    shingles = words.copy()
    for step in range(1, SHINGLE_WORDS):
        shingles *= _MULTIPLIER
        shingles[:-step] += words[step:]
    hashes = (shingles >> np.uint64(32)).astype(np.uint32)
    # The 5-grams that start in a text's last four words run on into the next text.
    hashes[np.cumsum(counts)[counts > 0, None] - np.arange(1, SHINGLE_WORDS)] = _EMPTY
    least = np.full(len(counts) * BINS, _EMPTY)
    np.minimum.at(least, np.repeat(np.arange(len(counts)) * BINS, counts) + (hashes >> _BIN_SHIFT), hashes)
    return least.reshape(-1, BINS)
