"""Finds a page's boilerplate lines, and the documents that are mostly boilerplate, repetition or symbols.

It has no list of words. It looks at the kinds of characters, and measures lengths in Latin letters, so that
a sentence is about as long in Chinese as in English. Punctuation counts only on a page whose long lines end in it.
"""

import unicodedata
from itertools import compress
from typing import NamedTuple

import numpy as np

from corpus.filters.drops import BOILERPLATE, REPETITION, SYMBOLS

LETTER, CAPITAL, SYLLABLE, IDEOGRAPH, STOP, SYMBOL, SPACE = "aAsi.# "
"""These are the kinds of characters. A stop ends a sentence, a clause or a quotation. Digits count as symbols."""
_SYLLABLE_NAMES = ("HANGUL SYLLABLE", "HIRAGANA", "KATAKANA", "ETHIOPIC", "YI ", "CANADIAN", "CHEROKEE", "VAI ")
_OTHER_PUNCTUATION = "#%&*/@\\§¶•·…†・"

MIN_FINISHED_LINE, MIN_UNFINISHED_LINE, MIN_LINE_WITHOUT_STOPS = 15, 80, 30
"""A line looks like prose from this length on. The last holds on a page whose long lines do not end in stops."""
LONG_LINE, MAX_COPYRIGHT_LINE, MAX_NOTICE_SHARE = 100, 250, 0.3
CAPITALISED_WORD_COST, MAX_LINE_COST = 4, 25
GAP_COST, EDGE_COST = 175, 50
"""Lines are removed only where that gains more than this: between two runs of prose, and at the start or the end."""
MIN_PROSE_SHARE, ENOUGH_PROSE = 0.2, 300
MAX_SYMBOL_SHARE, MAX_REPEATED_SHARE = 0.5, 0.6
SAMPLE_CHARACTERS, SHINGLE_CHARACTERS = 20_000, 16


class Cleaned(NamedTuple):
    text: str
    """This is the text without its boilerplate. A document that is dropped has all of its text here."""
    removed_lines: tuple[str, ...] = ()
    reason: str | None = None
    """The whole document is dropped for this reason, if there is one."""


class _Run(NamedTuple):
    """Lines in a row that are kept. The total score includes the runs before it."""

    total: int
    start: int
    end: int
    before: "_Run | None"


class _Kinds(dict[int, str]):
    """A table for `str.translate` that gives each character's kind. A character is looked up when it is first met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category, name = unicodedata.category(character), unicodedata.name(character, "")
        if category == "Lu":
            kind = CAPITAL
        elif category[0] in "LM":
            kind = IDEOGRAPH if name.startswith("CJK") else SYLLABLE if name.startswith(_SYLLABLE_NAMES) else LETTER
        elif category[0] == "Z" or category == "Cf" or character.isspace() or "TSHEG" in name or "WORDSPACE" in name:
            kind = "\n" if character == "\n" else SPACE
        else:
            kind = STOP if category in ("Po", "Pf", "Pi") and character not in _OTHER_PUNCTUATION else SYMBOL
        self[code] = kind
        return kind


_KINDS = _Kinds()


def clean(text: str, *, removes_lines: bool = True) -> Cleaned:
    """Removes the boilerplate lines, and judges what is left."""
    kinds = text.translate(_KINDS)
    if removes_lines and "\n" in text:
        lines, line_kinds = text.split("\n"), kinds.split("\n")
        is_prose = _best_runs(_line_scores(lines, line_kinds))
        if removed := tuple(line for line, is_kept in zip(lines, is_prose, strict=True) if not is_kept):
            prose, prose_kinds = "\n".join(compress(lines, is_prose)), "\n".join(compress(line_kinds, is_prose))
            if _length(prose_kinds) < min(ENOUGH_PROSE, MIN_PROSE_SHARE * _length(kinds)):
                return Cleaned(text, reason=_fault(text, kinds) or BOILERPLATE)
            reason = _fault(prose, prose_kinds)
            return Cleaned(text, reason=reason) if reason else Cleaned(prose, removed)
    return Cleaned(text, reason=_fault(text, kinds))


def _fault(text: str, kinds: str) -> str | None:
    """Returns the reason to drop a text that is mostly symbols or repetition."""
    if kinds.count(SYMBOL) + kinds.count(STOP) > MAX_SYMBOL_SHARE * (_length(kinds) - kinds.count(SPACE)):
        return SYMBOLS
    return REPETITION if _repeated_share(text) > MAX_REPEATED_SHARE else None


def _length(kinds: str) -> int:
    """Measures a text in Latin letters. A syllable says as much as two of them, and an ideograph as three."""
    return len(kinds) + kinds.count(SYLLABLE) + 2 * kinds.count(IDEOGRAPH)


def _line_scores(lines: list[str], line_kinds: list[str]) -> list[int]:
    """Scores each line: above zero if it looks like prose, and below if it looks like a menu, a button or a label."""
    lengths = list(map(_length, line_kinds))
    is_finished = [STOP in kinds[-2:] for kinds in line_kinds]
    long_lines = [finished for finished, length in zip(is_finished, lengths, strict=True) if length >= LONG_LINE]
    min_unfinished = MIN_UNFINISHED_LINE if 2 * sum(long_lines) > len(long_lines) else MIN_LINE_WITHOUT_STOPS
    scores, boilerplate = [], _cookie_notices(lines)
    for line, kinds, length, finished in zip(lines, line_kinds, lengths, is_finished, strict=True):
        score = length - (MIN_FINISHED_LINE if finished else min_unfinished)
        if line in boilerplate or (length < MAX_COPYRIGHT_LINE and "©" in line):
            score = -MAX_LINE_COST
        elif score > -MAX_LINE_COST:
            score -= CAPITALISED_WORD_COST * kinds.count(CAPITAL + LETTER) + kinds.count(SYMBOL)
        boilerplate.add(line)  # From its second time on, a line is boilerplate.
        scores.append(score if score > -MAX_LINE_COST else -MAX_LINE_COST)
    return scores


def _cookie_notices(lines: list[str]) -> set[str]:
    """Finds them by a word that most languages borrow. A page that has it in much of its text is about cookies."""
    notices = {line for line in lines if "cookie" in line.lower()}
    return notices if sum(map(len, notices)) < MAX_NOTICE_SHARE * sum(map(len, lines)) else set()


def _best_runs(scores: list[int]) -> list[bool]:
    """Tells which lines to keep for the highest total score, less the cost of each gap that is left.

    So a heading between paragraphs stays, and a cookie notice between menus goes.
    """
    best: _Run | None = None
    total, start, before = 0, 0, None
    for number, score in enumerate(scores):
        if total < -EDGE_COST:
            total, start, before = -EDGE_COST, number, None
        if best and total < best.total - GAP_COST:
            total, start, before = best.total - GAP_COST, number, best
        total += score
        if total > (best.total if best else 0):
            best = _Run(total, start, number + 1, before)
    if total >= (best.total if best else 0) - EDGE_COST:
        best = _Run(total, start, len(scores), before)
    is_kept = [False] * len(scores)
    while best:
        is_kept[best.start : best.end] = [True] * (best.end - best.start)
        best = best.before
    return is_kept


def _repeated_share(text: str) -> float:
    """Returns the share of the shingles, or runs of characters, in the text's start that have occurred before."""
    if len(text) < 2 * SHINGLE_CHARACTERS:
        return 0
    hashes = np.frombuffer(text[:SAMPLE_CHARACTERS].encode("utf-32-le", "surrogatepass"), np.uint32)
    width = 1
    while width < SHINGLE_CHARACTERS:  # Two neighbouring hashes make the hash of a run that is twice as long.
        hashes = hashes[:-width] * np.uint32(0x9E3779B1 + 2 * width) + hashes[width:]
        width *= 2
    hashes.sort()
    return int(np.count_nonzero(hashes[1:] == hashes[:-1])) / len(hashes)
