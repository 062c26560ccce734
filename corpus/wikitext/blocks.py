"""Separates a page's running text from its tables, lists and reference sections."""

import re
from collections.abc import Iterator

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
_HEADING = re.compile(r"\n[ \t]*+(=[^\n]*+)")
_BOXES = f"{HOLE}{REFERENCE_LIST} "
_NOT_PROSE = ("*", "#", ":", ";", "|", "!", "----")
_INDENTED_PROSE = re.compile(r"[:#]:*+ *+([^*#:;|!].{14,}[.!?。！？][\"”」]?)")
_UNFINISHED = re.compile(r"[,:、，：]|[^\W\u0e00-\u0eff]")  # Thai and Lao have no full stop
_SHORT_SECTION_CHARACTERS = 200


def paragraphs_of(text: str) -> Iterator[str]:
    skipped_level = 0
    for level, title, body in _sections(text):
        if skipped_level and level > skipped_level:
            continue
        skipped_level = level if _REFERENCE_TITLES.fullmatch(title) else 0
        paragraphs = [] if skipped_level else _paragraphs(body)
        is_short = level and sum(map(len, paragraphs)) < _SHORT_SECTION_CHARACTERS
        if not (is_short and REFERENCE_LIST in body):
            yield from (paragraph.replace(REFERENCE_LIST, "") for paragraph in paragraphs)


def _sections(text: str) -> Iterator[tuple[int, str, str]]:
    """Yields the level, the title in lower case and the body of each section, starting with the lead."""
    lead, *sections = _HEADING.split(f"\n{text}")
    yield 0, "", lead
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        yield len(heading) - len(heading.lstrip("=")), heading.strip(f"= \t{HOLE}").lower(), body


def _paragraphs(body: str) -> list[str]:
    """Returns a section's paragraphs, with a hole where a sentence runs into or out of a formula, list or box."""
    paragraphs: list[str] = []
    is_interrupted = False
    for block in _blocks(body):
        if block is None:
            if paragraphs and _UNFINISHED.fullmatch(paragraphs[-1][-1]):
                paragraphs[-1] += HOLE
            is_interrupted = bool(paragraphs)
            continue
        last = paragraphs[-1][-2:] if is_interrupted else ""
        goes_on = block[0].islower() or (last[1:] == HOLE and last[0] not in ":：" and not block[0].isupper())
        paragraphs.append(HOLE + block if is_interrupted and goes_on else block)
        is_interrupted = False
    return paragraphs


def _blocks(body: str) -> Iterator[str | None]:
    """Yields paragraphs, and None for what is left out. An indented or numbered line counts if it ends like prose.

    A table that is never closed, often because a template closes it, ends with its section.
    """
    paragraph: list[str] = []
    table_depth = 0
    for line in map(str.strip, f"{body}\n".split("\n")):
        if table_depth and line.startswith(("| ", "|-", "!")):
            continue
        indented = None
        content = line.lstrip(_BOXES)  # A template on a line of its own is a box, not text.
        if content.lstrip(": ").startswith("{|"):
            table_depth += 1
        elif table_depth:
            table_depth -= content.startswith("|}")
        elif content and not content.startswith(_NOT_PROSE):
            paragraph.append(line)
            continue
        else:
            indented = _INDENTED_PROSE.fullmatch(content)
        if paragraph:
            yield " ".join(paragraph)
            paragraph = []
        if line:
            yield indented[1] if indented else None
