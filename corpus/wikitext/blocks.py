"""Separates a page's running text from its tables, lists and reference sections, and counts what it leaves out."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from corpus.filters.drops import EXAMPLE_CHARACTERS, Drops
from corpus.wikitext.markup import HOLE, REFERENCE_LIST

# In any language, lists are left out, and so is a short section around a list of references. These titles catch the
# odd line of prose among the links, in the largest wikis.
_REFERENCE_TITLES = re.compile(
    "references?|notes?|footnotes|citations|sources|bibliography|works cited|further reading|external links?|see also|"
    "notes and references|einzelnachweise|anmerkungen|literatur|weblinks|siehe auch|références|notes et références|"
    "bibliographie|liens externes|voir aussi|referencias|enlaces externos|véase también|bibliografía|note|"
    "bibliografia|collegamenti esterni|referências|ligações externas|przypisy|linki zewnętrzne|примечания|литература|"
    "ссылки|см. также|източници|външни препратки|脚注|注釈|出典|"
    "参考文献|外部リンク|関連項目|参考资料|參考資料|外部链接|外部連結|"
    "각주|외부 링크|tham khảo|chú thích|liên kết ngoài|xem thêm|đọc thêm|مراجع|وصلات خارجية"
)
_BOXES = f"{HOLE}{REFERENCE_LIST} "
_HEADING = re.compile(rf"\n[ \t]*+(=[^\n]*=)(?=[\t{_BOXES}]*+(?:\n|\Z))")
_ROW = r"(?:[*!]|\|(?!\}))"
_LINE_OR_ROWS = re.compile(rf"\n((?:{_ROW}[^\n]*+\n(?={_ROW}))*+[^\n]*+)")
"""Most lines are rows of lists and tables, so a run of them is taken in one step."""
_NOT_PROSE = ("*", "#", ":", ";", "|", "!", "=", "----")
_INDENTED_PROSE = re.compile(r"[:#]:*+ *+([^*#:;|!].{14,}[.!?。！？][\"”」]?)")
_UNFINISHED = re.compile(r"[,:、，：]|[^\W\u0e00-\u0eff]")  # Thai and Lao have no full stop
_CONTINUATION = re.compile(r"[,)、，。）]|は、|(?![\u10d0-\u10ff])([^\W\d_]++)")  # Georgian has no capitals
_SHORT_SECTION_CHARACTERS = 200

LISTS_AND_TABLES, REFERENCES = "lines: a list or a table", "sections: references and links"
UNCLOSED_TABLE = "sections: the text after a table that is never closed"


class _Block(NamedTuple):
    text: str
    is_numbered: bool = False
    """A numbered line, such as a dictionary's definition, stands alone even if it starts in lower case."""


def count_unrendered(drops: Drops, unit: str, text: str, count: int = 1) -> None:
    drops.add(f"{unit}: markup that cannot be rendered", _example(text), count)


def paragraphs_of(text: str, drops: Drops) -> Iterator[str]:
    skipped_level = 0
    for level, title, body in _sections(text):
        if not skipped_level or level <= skipped_level:
            skipped_level = level if _REFERENCE_TITLES.fullmatch(title) else 0
        paragraphs = [] if skipped_level else _paragraphs(body, drops)
        if not skipped_level and REFERENCE_LIST not in body:
            yield from paragraphs
        elif skipped_level or (level and sum(map(len, paragraphs)) < _SHORT_SECTION_CHARACTERS):
            drops.add(REFERENCES, f"{title}: {_example(body)}")
        else:
            yield from (paragraph.replace(REFERENCE_LIST, "") for paragraph in paragraphs)


def _sections(text: str) -> Iterator[tuple[int, str, str]]:
    """Yields the level, the title in lower case and the body of each section, starting with the lead."""
    lead, *sections = _HEADING.split(f"\n{text}")
    yield 0, "", lead
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        yield len(heading) - len(heading.lstrip("=")), heading.strip(f"= \t{HOLE}").lower(), body


def _paragraphs(body: str, drops: Drops) -> list[str]:
    """Returns a section's paragraphs, with a hole where a sentence runs into or out of a formula, list or box."""
    paragraphs: list[str] = []
    is_interrupted = False
    for block in _blocks(body, drops):
        if block is None:
            if paragraphs and _UNFINISHED.fullmatch(paragraphs[-1][-1]):
                paragraphs[-1] += HOLE
            is_interrupted = True
            continue
        goes_on = (
            is_interrupted and not block.is_numbered and _goes_on(paragraphs[-1] if paragraphs else "", block.text)
        )
        paragraphs.append(HOLE + block.text if goes_on else block.text)
        is_interrupted = False
    return paragraphs


def _goes_on(before: str, block: str) -> bool:
    """Tells whether the block starts in the middle of a sentence."""
    if (start := _CONTINUATION.match(block)) and (not start[1] or start[1].islower()):
        return True
    return before.endswith(HOLE) and not before.endswith((f":{HOLE}", f"：{HOLE}")) and not block[0].isupper()


def _blocks(body: str, drops: Drops) -> Iterator[_Block | None]:
    """Yields paragraphs, and None for what is left out. An indented or numbered line counts if it ends like prose.

    A table that is never closed, often because a template closes it, ends with its section.
    """
    paragraph: list[str] = []
    rows: list[str] = []
    table_depth = 0
    lines = _LINE_OR_ROWS.findall(f"{body}\n")
    for number, line in enumerate(map(str.strip, lines)):
        indented = None
        content = line.lstrip(_BOXES)
        if not content:
            if HOLE in line and not table_depth:  # A template on a line of its own is a box, or else whole sentences.
                count_unrendered(drops, "passages", " ".join(lines[number : number + 4]))
        elif content.lstrip(": ").startswith("{|"):
            table_depth += 1
        elif table_depth:
            table_depth -= content.startswith("|}")
        elif not content.startswith(_NOT_PROSE):
            paragraph.append(line)
            continue
        else:
            indented = _INDENTED_PROSE.fullmatch(content)
        if paragraph:
            yield _Block(" ".join(paragraph))
            paragraph = []
        if content and not indented:
            rows.append(line)
        if line:
            yield _Block(indented[1], content[0] == "#") if indented else None
    if rows:
        left_out = "\n".join(rows)
        drops.add(LISTS_AND_TABLES, _example(left_out), left_out.count("\n") + 1)
        if table_depth and not rows[-1].startswith(_NOT_PROSE):
            drops.add(UNCLOSED_TABLE, _example(rows[-1]))


def _example(text: str) -> str:
    return text[:EXAMPLE_CHARACTERS].replace(HOLE, "{{…}}").replace(REFERENCE_LIST, "")
