"""Renders a template as running text: as nothing, as some text, or as HOLE if the template is unknown.

HOLE is a marker that makes the cleaner drop the bracket or the sentence around it. Each wiki defines its own
templates, so a name is looked up in that wiki's table alone. Only MediaWiki's built-in words work everywhere.
"""

import functools
import re
from collections.abc import Callable

from corpus.wikitext.markup import BOX, HOLE
from corpus.wikitext.renderers import NOTHING, Meaning, Named, form, table
from corpus.wikitext.wikis import TABLES

_BUILT_IN = table(
    {
        "!": "&#124;",
        "=": "&#61;",
        "defaultsort:*|displaytitle:*|#tag:ref": NOTHING,
        "formatnum:": form("{0}"),
        "lc:": lambda arguments, named: arguments[0].lower() if arguments else HOLE,
        "uc:": lambda arguments, named: arguments[0].upper() if arguments else HOLE,
    }
)
_NAMED_ARGUMENT = re.compile(r"\s*+([\w -]{1,40}+)=(.*)", re.DOTALL)
_MAX_NAME_CHARACTERS = 256


class TemplateRenderer:
    def __init__(self, wiki: str, render_links: Callable[[str], str]) -> None:
        """`wiki` is the name of the wiki's database, such as `enwiki`."""
        self._meanings = TABLES.get(wiki, {}) | _BUILT_IN
        self._prefixes = tuple(name[:-1] for name in self._meanings if name.endswith("*"))
        self._suffixes = tuple(name[1:] for name in self._meanings if name.startswith("*"))
        self._meaning_of = functools.lru_cache(maxsize=10_000)(self._look_up)
        self._render_links = render_links

    def render(self, template: str) -> str:
        """Renders what stands between a template's braces. The templates inside it must be rendered already."""
        name, bar, rest = template.partition("|")
        if ":" in name and (function := f"{name.partition(':')[0].strip().lower()}:") in _BUILT_IN:
            name, (_, bar, rest) = function, template.partition(":")
        meaning = self._meaning_of(name[:_MAX_NAME_CHARACTERS])
        if isinstance(meaning, str):
            return meaning
        if meaning:
            return meaning(*_arguments(self._render_links(rest).split("|") if bar else []))
        # A box laid out over several lines stands apart from the text, even where the text follows it at once.
        return BOX if "\n|" in template or "\n |" in template else HOLE

    def _look_up(self, name: str) -> Meaning | None:
        name = name.strip().lower().replace("_", " ")
        if name not in self._meanings:
            if name.startswith(self._prefixes):
                name = next(f"{prefix}*" for prefix in self._prefixes if name.startswith(prefix))
            elif name.endswith(self._suffixes):
                name = next(f"*{suffix}" for suffix in self._suffixes if name.endswith(suffix))
        return self._meanings.get(name)


def _arguments(parts: list[str]) -> tuple[list[str], Named]:
    positional: list[str] = []
    named: Named = {}
    for part in parts:
        if "=" in part and (match := _NAMED_ARGUMENT.match(part)):
            named[match[1].strip()] = match[2].strip()
        else:
            positional.append(part.strip())
    while named and str(len(positional) + 1) in named:
        positional.append(named.pop(str(len(positional) + 1)))
    return positional, named
