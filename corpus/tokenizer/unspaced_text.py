"""Measures how much of the text is in a script without spaces, where whole-word masking cannot find the words."""

import re
from collections.abc import Iterable

import numpy as np
from tokenizers import Tokenizer, models

from bert_core.storage.store import Output
from corpus.samples.part_files import read_part
from corpus.samples.ragged_arrays import take_rows
from corpus.shards import INPUT_IDS, TRAIN
from corpus.tokenizer.files import UNSPACED

SAMPLED_PARTS, SAMPLED_ROWS = 8, 200
LONGEST_WORD = 12
"""A longer run of letters is taken for a clause. Text that a word segmenter has put spaces into has few of those."""

_CHINESE = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_TIBETAN = "\u0f00-\u0fff"
"""Tibetan ends each syllable with a punctuation mark, so every tokenizer takes a syllable for a word."""
_RARER_SCRIPTS = "\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua000-\ua48f\ua980-\ua9df\uff66-\uff9f"
"""These are the Tai scripts, Balinese, Yi, Javanese and half-width kana."""


def sampled_rows(samples: Output) -> Iterable[list[int]]:
    """Yields the ids of some training samples from all over the corpus."""
    entries = samples.entries(f"{TRAIN}/")
    for part in _evenly(len(entries), SAMPLED_PARTS):
        rows = read_part(samples.read_file(entries[part].path)).select([INPUT_IDS])
        yield from take_rows(rows, _evenly(len(rows), SAMPLED_ROWS))[INPUT_IDS].to_pylist()


def share_without_words(rows: Iterable[list[int]], tokenizer: Tokenizer) -> float:
    """Returns the share of the rows' text, by its size in UTF-8, in which the tokenizer shows no word boundaries."""
    split_anyway = _TIBETAN
    if isinstance(tokenizer.model, models.Unigram):  # Each of its pieces in these scripts counts as a word.
        split_anyway += UNSPACED
    elif tokenizer.normalizer and " " in tokenizer.normalizer.normalize_str("文字"):
        split_anyway += _CHINESE
    pattern = f"[{UNSPACED}{_CHINESE}{_RARER_SCRIPTS}]{{{LONGEST_WORD + 1},}}|[{split_anyway}]+"
    text = " ".join(map(tokenizer.decode, rows))
    return len("".join(re.findall(pattern, text)).encode()) / max(1, len(text.replace(" ", "").encode()))


def _evenly(count: int, most: int) -> np.ndarray:
    """Returns up to `most` numbers below `count`, at equal distances."""
    taken = min(count, most)
    return (2 * np.arange(taken) + 1) * count // max(1, 2 * taken)
