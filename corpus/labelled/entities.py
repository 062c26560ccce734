"""Reads words with entity tags, from CoNLL's columns or from records with a list of each."""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from corpus.readers.detection import format_of
from corpus.readers.files.decoding import BAD_BYTES, UNDECODED
from corpus.readers.files.text_file import TextFile
from corpus.readers.records import Record
from corpus.tokenizer.files import UNSPACED

OUTSIDE = "O"
WORD_FIELDS, TAG_FIELDS = ("tokens", "words"), ("ner_tags", "tags", "ner", "labels")
_TAG = re.compile(r"O|([BIESLU])[-_](\S+)", re.IGNORECASE)
_COMMENT = re.compile(r"#\s*[\w.-]+\s*=|-DOCSTART-")
_CONLLU = re.compile(r"(\s*#.*\n)*\s*1(-\d+)?(\t[^\t\n]+){9}\n(#.*\n)*[12](\t[^\t\n]+){9}\n")
SAMPLE_LINES = 200
WORD = rf"[^\s{UNSPACED}{re.escape(string.punctuation)}\u2000-\u206f]+|\S"
"""A word ends at a space or at punctuation. In a script without spaces, each character counts as one."""

Sentence = tuple[list[str], list[str]]
Entity = tuple[str, int, int]
"""An entity has a type, a first word and an end."""


def is_conll(file: TextFile) -> bool:
    return _is_text(file) and _columns(file) is not None


def is_conllu(file: TextFile) -> bool:
    """Recognises a treebank, whose lines have a word's number and nine more columns."""
    return _is_text(file) and bool(_CONLLU.match(file.head))


def _is_text(file: TextFile) -> bool:
    """A file of another format may be binary, and then has no head to look at."""
    return format_of(file).name.startswith(("text", "table"))


def read_conll(file: TextFile) -> Iterator[Sentence]:
    word_column, column = _columns(file) or (0, -1)
    words: list[str] = []
    tags: list[str] = []
    for number, line in file.lines():
        cells = _cells(line)
        tag = normal_tag(cells[column]) if len(cells) > word_column - column else None
        if UNDECODED.search(line):
            raise file.error(f"{BAD_BYTES}.", number)
        if tag and not _COMMENT.match(line):
            words.append(cells[word_column])
            tags.append(tag)
        elif cells and not line.startswith(("#", "-DOCSTART-")):
            raise file.error("expected a word and a tag such as O, B-PER or I-PER.", number)
        elif words and not cells:
            yield words, tags
            words, tags = [], []
    if words:
        yield words, tags


def tagged_columns(record: Record) -> tuple[str, str] | None:
    """Returns the names of the record's lists of words and of tags, or None unless it has both."""
    words, tags = (
        next((name for name in names if isinstance(record.get(name), list)), None)
        for names in (WORD_FIELDS, TAG_FIELDS)
    )
    return (words, tags) if words and tags else None


def read_tagged(file: TextFile, records: Iterable[tuple[int, Record]], words: str, tags: str) -> Iterator[Sentence]:
    for line, record in records:
        sentence, given = record.get(words), record.get(tags)
        if not (isinstance(sentence, list) and isinstance(given, list) and len(sentence) == len(given)):
            raise file.error(f"{words!r} and {tags!r} must be lists of one length.", line)
        if len(normal := [tag for each in given if (tag := normal_tag(str(each)))]) < len(given):
            raise file.error("tags must be names such as O, B-PER or I-PER. Numbers do not tell entities apart.", line)
        if sentence:
            yield list(map(str, sentence)), normal


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("\t") if cell.strip()] if "\t" in line else line.split()


def _columns(file: TextFile) -> tuple[int, int] | None:
    """Returns the column of the words, and that of the tags counted from the end, or None if this is no CoNLL file."""
    lines = file.head.split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
    rows = [cells for line in lines if not line.startswith(("#", "-DOCSTART-")) and (cells := _cells(line))]

    def mostly(holds: Iterable[object]) -> bool:
        return sum(map(bool, holds)) > 0.9 * len(rows)

    tagged = [at for at in (-1, -2, -3) if mostly(len(cells) > -at and normal_tag(cells[at]) for cells in rows)]
    if not tagged or not mostly(" " not in cells[0] and not cells[0].startswith('{"') for cells in rows):
        return None
    # CoNLL-2003 has its entities in the last column of tags, and files that number their words in the first.
    is_numbered = mostly(cells[0].isdecimal() and len(cells) > 1 - tagged[-1] for cells in rows)
    return (1, tagged[-1]) if is_numbered else (0, tagged[0])


def normal_tag(tag: str) -> str | None:
    """Writes the prefix as `B-`, and leaves the entity's type as the user spelt it."""
    if not (match := _TAG.fullmatch(tag.strip())):
        return None
    return f"{match[1].upper()}-{match[2]}" if match[1] else OUTSIDE


def entities_of(tags: Sequence[str]) -> list[Entity]:
    """Reads tags as CoNLL's script does: an inside tag with no beginning starts an entity."""
    entities, start = [], 0
    for at, (before, tag) in enumerate(pairwise([OUTSIDE, *tags, OUTSIDE])):
        if not (before[0] in "BI" and tag[0] in "IEL" and before[2:] == tag[2:]):
            if before != OUTSIDE:
                entities.append((before[2:], start, at))
            start = at
    return entities


def tag_order(tag: str) -> tuple[str, str]:
    """Sorts tags whatever their case and scheme: BILOU's L and U are IOBES's E and S."""
    return tag[0].translate(str.maketrans("LU", "ES")) + tag[1:].upper(), tag
