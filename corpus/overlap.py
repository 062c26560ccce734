"""Finds the documents that quote the evaluation set, whatever their case, spacing and punctuation.

Both sides are reduced to their letters and digits. A document overlaps if it shares 64 bytes of those with a dev
sentence, about 13 English words, or has the whole of a shorter one. Sentences under 40 bytes are too common to tell.
"""

import functools
import re
import string
from pathlib import Path

import numpy as np

from bert_core.files import json_digest
from bert_core.manifest import Counters
from bert_core.store import Output, Spec, Store
from corpus.encode import TextPart

VERSION = 1
OVERLAP_BYTES, SHORTEST_SENTENCE_BYTES = 64, 40
LONGEST_SENTENCE_BYTES, INDEXED_BYTES = 1000, 400_000
"""The start of a text finds its copies. Many texts share the second figure, for the sake of memory."""
_STRIDE, _PROBE_BYTES = 8, 32
_SIEVE_BITS = 24
_ASCII_SEPARATORS = bytes(byte for byte in range(128) if chr(byte) not in string.ascii_letters + string.digits)
_OTHER_SEPARATORS = re.compile(rb"\xe2\x80.|\xc2[\xa0-\xbf]|\xe3\x80[\x80-\x91]", re.DOTALL)


def find_overlap(store: Store, sentences: tuple[str, ...], part: TextPart) -> Output:
    def build(folder: Path) -> Counters:
        index = _index(sentences)
        return {"rows": [row for row, text in enumerate(part.read()["text"].to_pylist()) if index.overlaps(text)]}

    return store.build(
        Spec("overlap", VERSION, inputs={"text": part.entry.sha256, "dev": json_digest(sentences)}), build
    )


class OverlapIndex:
    """Any shared run of 40 bytes holds 32 that start at a multiple of 8, so a document is probed only there."""

    def __init__(self, sentences: tuple[str, ...]) -> None:
        self._places: dict[bytes, list[tuple[bytes, int]]] = {}
        longest = min(LONGEST_SENTENCE_BYTES, OVERLAP_BYTES + INDEXED_BYTES // max(1, len(sentences)))
        for sentence in dict.fromkeys(_letters(sentence)[:longest] for sentence in sentences):
            if len(sentence) >= SHORTEST_SENTENCE_BYTES:
                for offset in range(_last_run(sentence) + _STRIDE):
                    self._places.setdefault(sentence[offset : offset + _PROBE_BYTES], []).append((sentence, offset))
        self._sieve = np.zeros(1 << _SIEVE_BITS, bool)
        self._sieve[_probe_hashes(b"".join(self._places))[:: _PROBE_BYTES // _STRIDE]] = True

    def overlaps(self, text: str) -> bool:
        letters = _letters(text)
        for start in (np.flatnonzero(self._sieve[_probe_hashes(letters)]) * _STRIDE).tolist():
            nearby = letters[max(0, start - _STRIDE) : start + OVERLAP_BYTES]
            for sentence, offset in self._places.get(letters[start : start + _PROBE_BYTES], ()):
                runs = range(max(0, offset - _STRIDE + 1), min(offset, _last_run(sentence)) + 1)
                if any(sentence[run : run + OVERLAP_BYTES] in nearby for run in runs):
                    return True
        return False


_index = functools.lru_cache(maxsize=1)(OverlapIndex)


def _last_run(sentence: bytes) -> int:
    return max(0, len(sentence) - OVERLAP_BYTES)


def _letters(text: str) -> bytes:
    return _OTHER_SEPARATORS.sub(b"", text.lower().encode()).translate(None, _ASCII_SEPARATORS)


def _probe_hashes(letters: bytes) -> np.ndarray:
    words = np.frombuffer(letters, np.uint64, len(letters) // _STRIDE)
    if len(words) < _PROBE_BYTES // _STRIDE:
        return np.zeros(0, np.int64)
    mixed = (words[:-3] * np.uint64(31) + words[1:-2]) * np.uint64(1_000_003) + words[2:-1] * np.uint64(127) + words[3:]
    return ((mixed * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - _SIEVE_BITS)).astype(np.int64)
