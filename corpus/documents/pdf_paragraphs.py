"""Joins a PDF's printed lines into paragraphs, by their spacing, indents, lengths and type sizes."""

import re
from collections import Counter, defaultdict
from itertools import chain, pairwise
from typing import NamedTuple

_SENTENCE_END = re.compile(r"[.!?:。！？।؟][\"'”’)\]」]*$")
_BULLET = re.compile(r"[•◦▪●■‣∙]\s*")
_NUMBERED = re.compile(r"([-–*]|\(?\w{1,2}[.)]|\[\d+\]) ")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef]")
"""Thai, Lao, Burmese, Khmer, Chinese and Japanese put no spaces between words."""
_WORD = re.compile(r"\w+(?:-\w+)*")
_PRINTED_BY_BROWSER = re.compile(r"(https?|file)://\S+ \d+/\d+|\d+/\d+/\d\d, \d+:\d\d\s[AP]M [^.]*")
"""A browser puts the address with the page's number, and the time with the title, even on a single page."""
_NEIGHBOURS = 8
"""A column's margin is judged by this many lines before and after."""


class Line(NamedTuple):
    text: str
    page: int
    start: float
    end: float
    down: float
    """The baseline's place grows towards the bottom of the page. All measures are in points."""
    size: float

    @property
    def ends_sentence(self) -> bool:
        return bool(_SENTENCE_END.search(self.text[-6:]))


def without_running_heads(pages: list[list[Line]]) -> tuple[list[Line], list[str]]:
    """Returns the lines of the body, and the texts of those that recur at the top or the bottom of the pages."""

    def pattern(line: Line) -> tuple[str, float]:
        return line.text if line.ends_sentence else re.sub(r"\d+|^[ivxl]+$", "0", line.text), round(line.down / 4, 0)

    at_edges = [line for page in pages for line in _at_edges(page)]
    pages_with = Counter(found for found, _ in {(pattern(line), line.page) for line in at_edges})
    heads = {line for line in at_edges if pages_with[pattern(line)] >= min(3, max(2, len(pages)))}
    heads |= {line for line in at_edges if line.text == str(line.page + 1)}
    lines = list(chain.from_iterable(pages))
    heads |= {line for line in lines if _PRINTED_BY_BROWSER.fullmatch(line.text)}
    return [line for line in lines if line not in heads], [line.text for line in lines if line in heads]


def _at_edges(page: list[Line]) -> list[Line]:
    """Returns the first and the last row of print, if white space sets them apart from the other lines."""
    rows, edges = sorted(page, key=lambda line: line.down), []
    for ordered in (rows, rows[::-1]) if rows else ():
        edge = ordered[0]
        row = [line for line in ordered if abs(line.down - edge.down) <= edge.size / 2]
        if len(row) < len(ordered) and abs(ordered[len(row)].down - edge.down) > 1.7 * edge.size:
            edges += row
    return edges


def paragraphs_of(lines: list[Line]) -> list[str]:
    spacings, groups = _line_spacings(lines), [[line.text] for line in lines[:1]]
    for number in range(1, len(lines)):
        nearby = lines[max(0, number - _NEIGHBOURS) : number + _NEIGHBOURS]
        if _is_break(lines[number - 1], lines[number], nearby, spacings, follows_first_line=len(groups[-1]) == 1):
            groups.append([])
        groups[-1].append(lines[number].text)
    hyphens = _Hyphens(lines)
    return [_joined(group, hyphens) for group in groups]


def _line_spacings(lines: list[Line]) -> dict[float, float]:
    """Returns, for each type size, the usual distance between two lines of one sentence."""
    gaps: defaultdict[float, Counter[float]] = defaultdict(Counter)
    for above, below in pairwise(lines):
        gap = below.down - above.down
        if _is_below(above, below) and not above.ends_sentence and gap < 3 * above.size:
            gaps[round(above.size, 0)][round(gap, 0)] += len(above.text) ** 2  # A short line may be a heading.
    return {size: counts.most_common(1)[0][0] for size, counts in gaps.items()}


def _is_below(above: Line, below: Line) -> bool:
    overlaps = below.start < above.end and above.start < below.end
    return above.page == below.page and below.down > above.down + above.size / 2 and overlaps


def _is_break(
    last: Line, line: Line, nearby: list[Line], spacings: dict[float, float], *, follows_first_line: bool
) -> bool:
    goes_on = not last.ends_sentence and line.text[0].islower()
    if line.page == last.page and abs(line.down - last.down) < 0.7 * last.size and line.start > last.start:
        return False  # PDFium also ends a line at a superscript.
    if _BULLET.match(line.text) or (abs(line.size - last.size) > 0.12 * last.size and not goes_on):
        return True
    if not goes_on and _has_room_for_next_word(last, line, nearby):
        return True
    if not _is_below(last, line):  # A new column or page begins.
        return last.ends_sentence
    spacing = spacings.get(round(last.size, 0), 1.2 * last.size)
    if line.down - last.down > (1.6 if goes_on else 1.15) * spacing + 1:
        return True
    # A paragraph's first line is the one that may be indented, or may hang out.
    is_shifted = abs(line.start - last.start) > 0.7 * last.size and not follows_first_line
    return last.ends_sentence and (is_shifted or bool(_NUMBERED.match(line.text)))


def _has_room_for_next_word(last: Line, line: Line, nearby: list[Line]) -> bool:
    column = [each.end for each in nearby if abs(each.start - last.start) < 5 * last.size]
    letters = 1 if _UNSPACED.match(line.text) else len(line.text.split()[0])
    word = (1.2 * letters + 3) * max(0.45 * line.size, (line.end - line.start) / len(line.text))
    return last.end + word < max(column, default=0)


class _Hyphens:
    """Decides whether a hyphen at the end of a line belongs to its word, by how the document spells it elsewhere."""

    def __init__(self, lines: list[Line]) -> None:
        self._words = set(_WORD.findall(" ".join(line.text for line in lines).lower()))
        votes = [self._spelling(above.text, below.text) for above, below in pairwise(lines) if above.text[-1] == "-"]
        self._splits_words = votes.count("") > votes.count("-")

    def between(self, before: str, after: str) -> str:
        if (spelling := self._spelling(before, after)) is not None:
            return spelling
        return "" if self._splits_words and after[0].islower() else "-"

    def _spelling(self, before: str, after: str) -> str | None:
        starts, ending = _WORD.findall(before[-50:].lower()), _WORD.match(after.lower())
        known = (joint for joint in ("", "-") if starts and ending and starts[-1] + joint + ending[0] in self._words)
        return next(known, None)


def _joined(texts: list[str], hyphens: _Hyphens) -> str:
    pieces = []
    for text, following in pairwise(texts):
        if text[-1] == "-" and text[-2:-1].isalnum():
            pieces.append(text[:-1] + hyphens.between(text, following))
        elif text[-1] in "\xad/–—" and text[-2:-1].strip():
            pieces.append(text)
        else:
            pieces.append(text if _UNSPACED.match(text[-1]) or _UNSPACED.match(following) else f"{text} ")
    paragraph = "".join([*pieces, texts[-1]]).replace("\xad", "")
    return _BULLET.sub("", paragraph, count=1) if _BULLET.match(paragraph) else paragraph
