"""Wikitext becomes prose: no templates, tables, references, pictures, headings or lists."""

import html
import re
from collections.abc import Callable, Iterable

MAX_NESTING = 40

_HIDDEN_ELEMENTS = (
    "ref|references|gallery|math|chem|ce|score|timeline|imagemap|syntaxhighlight|source|pre|table|graph|hiero|"
    "mapframe|maplink|templatedata|includeonly|inputbox|categorytree"
)
_HIDDEN_START = re.compile(rf"<!--|<({_HIDDEN_ELEMENTS})(?:\s[^<>]*)?/?>", re.IGNORECASE)
_TEMPLATE_BRACES = re.compile(r"\{\{|\}\}")
_LINK_BRACKETS = re.compile(r"\[\[|\]\](?!\](?!\]))")
_LANGUAGE_PREFIX = re.compile(r"[a-z]{2,3}(-[a-z]+)*|simple")
_EXTERNAL_LINK = re.compile(r"\[(?:https?:|ftp:)?//[^\s\[\]]*+ ?([^\[\]\n]*+)\]")
_LINE_BREAK = re.compile(r"</?br\s*/?>", re.IGNORECASE)
_TAGS_AND_QUOTES = re.compile(r"</?[a-zA-Z][a-zA-Z0-9]*+(?:\s[^<>\n]*+)?/?>|'{2,}|__[A-Z]+__")
_EMPTY_BRACKETS = re.compile(r" ?[(（][ ,;:、，；]*+[)）]")
_BRACKET_DEBRIS = re.compile(r"(?<=\()[ ,;]++|(?<![ ,;])[ ,;]++(?=\))| (?=[,.;](?: |$))")
_RANGE_WORDS = {"-", "–", "to", "and", "or", "by", "x", "×"}
_SHOWS_LAST_ARGUMENT = {"lang", "nowrap", "nobr", "small", "transl", "transliteration", "nobold", "em", "sic"}
_SYMBOLS = {"ndash": "–", "mdash": "—", "snd": " – ", "spaced ndash": " – ", "nbsp": " ", "'": "'", "'s": "'s"}


class WikitextCleaner:
    def __init__(self, hidden_namespaces: Iterable[str] = ()) -> None:
        """`hidden_namespaces` are the wiki's own names for files and categories; the English ones work everywhere."""
        self._hidden = {name.lower() for name in (*hidden_namespaces, "file", "image", "media", "category")}

    def clean(self, wikitext: str) -> str:
        text = _without_hidden_elements(wikitext)
        text = _replace_nested(text, _TEMPLATE_BRACES, "{{", self._render_template)
        text = _replace_nested(text, _LINK_BRACKETS, "[[", self._render_link)
        text = _TAGS_AND_QUOTES.sub("", _LINE_BREAK.sub(" ", _EXTERNAL_LINK.sub(r"\1", text)))
        paragraphs = (_tidy(paragraph) for paragraph in _paragraphs(text))
        return "\n".join(paragraph for paragraph in paragraphs if any(map(str.isalpha, paragraph)))

    def _render_link(self, link: str) -> str:
        target, bar, label = link.partition("|")
        prefix, colon, _ = target.partition(":")
        if colon and (prefix.strip().lower() in self._hidden or (not bar and _LANGUAGE_PREFIX.fullmatch(prefix))):
            return ""
        return label or target.lstrip(":")

    def _render_template(self, template: str) -> str:
        name, _, rest = template.partition("|")
        name = name.strip().lower()
        if name in ("convert", "cvt") or name in _SHOWS_LAST_ARGUMENT:
            rest = _replace_nested(rest, _LINK_BRACKETS, "[[", self._render_link)
            arguments = [argument.strip() for argument in rest.split("|") if "=" not in argument]
            if name in _SHOWS_LAST_ARGUMENT:
                return "".join(arguments[-1:])
            return " ".join(arguments[:4] if _RANGE_WORDS & set(arguments[1:2]) else arguments[:2])
        return _SYMBOLS.get(name, "")


def _without_hidden_elements(text: str) -> str:
    kept, position = [], 0
    never_closed: set[str] = set()  # searching for each again would take quadratic time
    while start := _HIDDEN_START.search(text, position):
        kept.append(text[position : start.start()])
        position = start.end()
        closing = rf"</{start[1].lower()}\s*>" if start[1] else "-->"
        if start[0].endswith("/>") or closing in never_closed:
            continue
        if end := re.compile(closing, re.IGNORECASE).search(text, position):
            position = end.end()
        else:
            never_closed.add(closing)
    return "".join([*kept, text[position:]])


def _replace_nested(text: str, brackets: re.Pattern[str], opening: str, render: Callable[[str], str]) -> str:
    """Replaces bracketed spans from the inside out. Brackets with no partner vanish, and their text stays."""
    levels: list[list[str]] = [[]]
    position = 0
    for bracket in brackets.finditer(text):
        levels[-1].append(text[position : bracket.start()])
        position = bracket.end()
        if bracket[0] == opening:
            if len(levels) <= MAX_NESTING:
                levels.append([])
        elif len(levels) > 1:
            inner = "".join(levels.pop())
            levels[-1].append(render(inner))
    return "".join([*(piece for level in levels for piece in level), text[position:]])


def _paragraphs(text: str) -> list[str]:
    """Lines of running text, joined up to the next blank line, heading, list or table."""
    paragraphs: list[list[str]] = [[]]
    table_depth = 0
    for line in map(str.strip, text.split("\n")):
        if line.lstrip(": ").startswith("{|"):
            table_depth += 1
        elif table_depth and line.startswith("|}"):
            table_depth -= 1
        elif line and not table_depth and not line.startswith(("=", "*", "#", ":", ";", "|", "!", "----")):
            paragraphs[-1].append(line)
            continue
        if paragraphs[-1]:
            paragraphs.append([])
    return [" ".join(lines) for lines in paragraphs]


def _tidy(paragraph: str) -> str:
    paragraph = " ".join(html.unescape(paragraph).split())
    return _BRACKET_DEBRIS.sub("", _EMPTY_BRACKETS.sub("", paragraph)).strip()
