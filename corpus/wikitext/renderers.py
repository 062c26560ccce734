"""Defines what a template can mean, and the simple renderers that the wikis' tables are made of."""

from collections.abc import Callable

from corpus.wikitext.markup import HOLE

Named = dict[str, str]
Renderer = Callable[[list[str], Named], str]
"""A renderer takes a template's positional and named arguments, and returns its text or HOLE."""
Meaning = Renderer | str
Table = dict[str, Meaning]
"""A table gives the meaning of each template's name, in lower case. A `*` at either end stands for any text."""

NOTHING = ""
"""This is the meaning of a template that adds no running text, such as a citation, an infobox or a request."""


def table(meanings: dict[str, Meaning]) -> Table:
    """Makes a table from keys that list several names between bars."""
    return {name: meaning for names, meaning in meanings.items() for name in names.split("|")}


def form(*forms: str) -> Renderer:
    """Returns a renderer that fills in the first of `forms` for which the template has the arguments."""

    def render(arguments: list[str], named: Named) -> str:
        for each in forms:
            try:
                return each.format(*arguments, **named)
            except (IndexError, KeyError):
                continue
        return HOLE

    return render


first = form("{text}", "{0}")


def last(arguments: list[str], named: Named) -> str:
    return named.get("text") or next(filter(None, reversed(arguments)), HOLE)


def joined(arguments: list[str], named: Named) -> str:
    return "".join(arguments) or HOLE


def spaced(arguments: list[str], named: Named) -> str:
    return " ".join(filter(None, arguments)) or HOLE
