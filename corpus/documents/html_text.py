"""Finds the main text of a web page with Resiliparse."""

import re
from typing import Any, NamedTuple

from corpus.documents import UnreadableDocument

_NEVER_TEXT = ["button", "nav", "rp", "rt"]
_REPAIRS = (
    # XHTML may close these in their opening tag. An HTML parser would take the rest of the page for their content.
    (re.compile(r"<(script|style|title|textarea|iframe)\b([^<>]*)/>", re.IGNORECASE), r"<\1\2></\1>"),
    # Resiliparse takes a lone three-byte character, such as 東 or a dash, for an icon, so a soft hyphen is added.
    (re.compile(r">\s*+(?:[\u0800-\uffff]|&(?!para;|#182;)#?\w+;)(?=\s*<)"), "\\g<0>\xad"),
    # It also drops every date, which leaves a hole in a sentence.
    (re.compile(r"<(/?)time\b", re.IGNORECASE), r"<\1span"),
)
_INVISIBLE = re.compile("[\xad\ue000-\uf8ff]")
"""These are the soft hyphen, and the private characters in which fonts keep their icons."""


class PageText(NamedTuple):
    paragraphs: list[str]
    left_out: list[str]
    """These lines are visible, but are no part of the main text."""


def main_text(page: str) -> PageText:
    """Finds the paragraphs without menus and comments. A page with no main part gives all its visible text."""
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    options: dict[str, Any] = {"list_bullets": False, "alt_texts": False, "skip_elements": _NEVER_TEXT}
    for pattern, replacement in _REPAIRS:
        page = pattern.sub(replacement, page)
    try:
        tree = HTMLTree.parse(page)
    except ValueError as error:
        raise UnreadableDocument(f"the HTML cannot be parsed ({error}). Move it out of the corpus.") from None
    _keep_lists_of_prose(tree)
    _forget_ids_of_sections(tree)
    visible = _lines(extract_plain_text(tree, **options))
    paragraphs = _lines(extract_plain_text(tree, main_content=True, comments=False, **options)) or visible
    kept = set(paragraphs)
    return PageText(paragraphs, [line for line in visible if line not in kept])


def _lines(text: str) -> list[str]:
    return list(filter(None, (" ".join(line.split()) for line in _INVISIBLE.sub("", text).splitlines())))


def _forget_ids_of_sections(tree: Any) -> None:
    """Sphinx and pandoc make ids from headings, and Resiliparse would take "related-work" for a box of links."""
    for element in tree.document.query_selector_all("section[id], div.section[id], h1[id], h2[id], h3[id], h4[id]"):
        element.delattr("id")


def _keep_lists_of_prose(tree: Any) -> None:
    """Resiliparse takes a bulleted list for a menu if it has a few links or is near the root. A numbered one stays."""
    for bulleted in list(tree.document.get_elements_by_tag_name("ul")):
        links, letters = bulleted.get_elements_by_tag_name("a"), _letters(bulleted)
        if letters > 30 * len(links) and letters > 2 * sum(map(_letters, links)):  # The first test is the quicker.
            numbered = tree.create_element("ol")
            for name in bulleted.attrs:
                numbered.setattr(name, bulleted.getattr(name))
            for item in list(bulleted.child_nodes):
                numbered.append_child(bulleted.remove_child(item))
            bulleted.parent.replace_child(numbered, bulleted)


def _letters(element: Any) -> int:
    return len("".join(element.text.split()))
