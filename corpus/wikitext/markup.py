"""Renders inline markup: tags, templates' braces and links. Every pass takes linear time, whatever the input."""

import functools
import re
from collections.abc import Callable

from corpus.readers.unescape import unescape

HOLE, REFERENCE_LIST = "\x01", "\x02"
"""These characters, which XML cannot hold, mark text that could not be rendered and a list of references."""
BOX = f"\n{HOLE}\n"
"""This replaces something that stands apart from the text around it, such as an infobox."""
MAX_NESTING = 40

_REMOVED = (
    "ref|references|gallery|timeline|imagemap|table|graph|mapframe|templatedata|includeonly|inputbox|"
    "categorytree|indicator|style|script|h[1-6]"
)
_DISPLAYS = ("pre", "poem", "ul", "ol", "dl")
_FORMULAS = ("math", "chem", "ce", "score", "hiero", "maplink", "syntaxhighlight", "source")
_ELEMENT_NAMES = "|".join([_REMOVED, *_FORMULAS, *_DISPLAYS, "nowiki"])
_ELEMENT = re.compile(rf"<(?:!--|({_ELEMENT_NAMES})(?:[\s/][^<>]*+)?>)", re.IGNORECASE)
_PLAIN_REFERENCE = re.compile(r"<ref(?: [^<>]*+)?>(?:(?<=/>)|[^<]*+</ref>)")
_PLAIN_FORMULA = re.compile(r"[\w +=().,/-]{1,60}")
_AS_ENTITIES = {ord(character): f"&#{ord(character)};" for character in "[]{}<>|'=*#:;"}
_ORDINAL_ENDING = r"(?:st|nd|rd|th|re|[oa]|[eè]\w{0,3})<"
_SUPERSCRIPT = re.compile(rf"<sup>(?:(?<=\d<sup>)(?!{_ORDINAL_ENDING})([^<>]{{1,40}})|([-−–+]?\d+|[-−+]))</sup>")
_RAISED = str.maketrans("0123456789+-−–", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻")
_SPACING_TAG = re.compile(r"</?(?:br|p|div|blockquote|center|hr)(?:[\s/][^<>]*+)?>", re.IGNORECASE)
_TAG = re.compile(r"</?([a-zA-Z][a-zA-Z0-9]*+)(?:\s++[a-zA-Z:-]++\s*+=[^<>]*+|\s*+/?)>")
_TAG_NAMES = {
    *_ELEMENT_NAMES.split("|"),
    *re.findall(r"\w+", "abbr b bdi bdo big caption cite code data dd del dfn dt em font i ins kbd li mark q rb rp rt"),
    *re.findall(r"\w+", "rtc ruby s samp small span strike strong sub sup td th time tr tt u var wbr link meta"),
    *re.findall(r"\w+", "noinclude onlyinclude section templatestyles translate tvar charinsert"),
}
"""MediaWiki shows any other tag, such as the `<T>` of `List<T>`, as text."""
_HATNOTE = re.compile(r"\n:(?<![:：]\n:)(?<![:：]\n\n:):*+ *+''(?![\"“„«「])[^\n]*+(?<=['.])")
"""A hatnote is an indented line in italics that is no quotation, such as "For other uses, see …"."""
_EMPHASIS = re.compile(r"''(?:'{3,}+|'?+)")
"""Runs of apostrophes mark italics and bold. In a run of four, three mark bold and one stays as text."""
_SWITCH = re.compile(
    r"__(?:(?i:(?:no|force)?toc|no(?:editsection|gallery|index|cc|tc)|disambig)__|[^\W\d_]++(?:_[^\W\d_]++){0,4}+__(?=__|\n|\Z))"
)
"""Wikis translate switches such as `__NOTOC__`. An unknown word counts only at a line's end, unlike `__init__`."""
_EXTERNAL_LINK = re.compile(r"\[(?:https?:|ftp:)?//[^\s\[\]]*+ ?([^\[\]\n]*+)\]")

TEMPLATE_BRACES, LINK_BRACKETS = ("{{", "}}"), ("[[", "]]")


def replace_elements(text: str) -> str:
    """Removes comments, and replaces the elements whose content is not wikitext or not prose."""
    text = _PLAIN_REFERENCE.sub("", text)  # Most elements are plain references, which need no turn of the loop.
    kept, position = [], 0
    never_closed: set[str] = set()  # Searching for their ends again would take quadratic time.
    while start := _ELEMENT.search(text, position):
        kept.append(text[position : start.start()])
        position, name, content = start.end(), (start[1] or "").lower(), ""
        if not start[0].endswith("/>") and name not in never_closed:
            if end := _end_of(name).search(text, position):
                position, content = end.end(), text[position : end.start()]
            else:
                never_closed.add(name)
        kept.append(_render_element(name, content))
    return "".join([*kept, text[position:]])


@functools.cache
def _end_of(element: str) -> re.Pattern[str]:
    return re.compile(rf"</(?i:{element})\s*+>" if element else "-->")


def _render_element(name: str, content: str) -> str:
    if name == "nowiki":
        return content.translate(_AS_ENTITIES)
    if name == "references":
        return REFERENCE_LIST
    if name in _FORMULAS:
        return content.strip().translate(_AS_ENTITIES) if _PLAIN_FORMULA.fullmatch(content) else HOLE
    return BOX if name in _DISPLAYS else ""


def replace_nested(text: str, brackets: tuple[str, str], render: Callable[[str], str]) -> str:
    """Replaces bracketed spans from the inside out. A bracket with no partner leaves a hole."""
    opening, closing = brackets
    levels: list[list[str]] = []
    too_deep = 0
    for span in text.split(opening):
        parts = span.rsplit(closing)  # In "]]]", the first bracket belongs to the inside.
        if len(parts) == 2 and 0 < len(levels) <= MAX_NESTING:  # Most spans close at once, and need no level.
            levels[-1] += render(parts[0]), parts[1]
            continue
        inner, *after_each_closing = parts
        if len(levels) > MAX_NESTING:
            too_deep += 1
            levels[-1].append(HOLE)
        else:
            levels.append([inner])
        for following in after_each_closing:
            if too_deep or len(levels) == 1:
                too_deep, shown = max(0, too_deep - 1), HOLE
            else:
                shown = render("".join(levels.pop()))
            levels[-1] += shown, following
    return HOLE.join(map("".join, levels))


def strip_formatting(text: str) -> str:
    text = _HATNOTE.sub(lambda note: f"\n*{note[0][2:]}", f"\n{text}")  # It is left out and counted as a list is.
    text = _EXTERNAL_LINK.sub(lambda link: link[1] or HOLE, text)
    text = _SUPERSCRIPT.sub(lambda match: raised(unescape(match[1] or match[2])), text)
    text = _TAG.sub(lambda tag: "" if tag[1].lower() in _TAG_NAMES else HOLE, _SPACING_TAG.sub(" ", text))
    return _SWITCH.sub("", _EMPHASIS.sub("", text))


def raised(exponent: str) -> str:
    """Writes an exponent in superscript digits, or else after a caret, so that 10<sup>3</sup> does not read 103."""
    return f"^{exponent}" if exponent.strip("0123456789+-−–") else exponent.translate(_RAISED)
