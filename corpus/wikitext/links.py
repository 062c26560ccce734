"""Renders a wiki's internal links. Those to files, categories and other languages show no text."""

import re
from collections.abc import Iterable

from corpus.wikitext.markup import HOLE, LINK_BRACKETS, replace_nested

_PLAIN_LINK = re.compile(r"\[\[(?:[^\[\]|:\n]*+\|)?([^\[\]|:]++)\]\](?!\])")
_MEDIA_FILE = re.compile(r"\.(jpe?g|png|svg|gif|tiff?|webp|og[gav]|webm|mp3|wav|flac|pdf|djvu|mid)\s*$", re.IGNORECASE)
_BESIDE_THE_TEXT = re.compile(r"thumb|frame|left|right|cent|\d{3}px")
_LANGUAGE_PREFIX = re.compile(r"(?!doi|voy|mw)[a-z]{2,3}(-[a-z]+)*|simple")
_OTHER_WIKI = re.compile(r"^:(?:[a-z-]{1,12}:)?")
_UNSEEN = "\x03"
"""This marks a small picture or a link to another wiki, either of which can stand for a word inside a sentence."""
_UNSEEN_WORD = re.compile(rf"{_UNSEEN}(?:(?:(?<=[\w(].)|(?<=[\w,(] .))(?= ?[^\s{_UNSEEN}])|(?= [a-z]))")


class LinkRenderer:
    def __init__(self, hidden_namespaces: Iterable[str]) -> None:
        """`hidden_namespaces` are the wiki's own names for files and categories; the English ones work everywhere."""
        self._hidden = {name.lower() for name in (*hidden_namespaces, "file", "image", "category")}

    def render_all(self, text: str) -> str:
        if "[[" not in text:
            return text
        text = "".join(_PLAIN_LINK.split(text))  # Nine links in ten are plain, and one split renders them all.
        text = replace_nested(text, LINK_BRACKETS, self._render)
        return _UNSEEN_WORD.sub(HOLE, text).replace(_UNSEEN, "") if _UNSEEN in text else text

    def _render(self, link: str) -> str:
        target, bar, label = link.partition("|")
        if "\n" in target.strip():  # These are two stray brackets, with running text between them.
            return f"{HOLE}{link}{HOLE}"
        prefix, colon, page = target.partition(":")
        if colon and prefix:
            # A wiki accepts more names for its file namespace than its dump lists, so the ending counts too.
            if prefix.lower() != "media" and _MEDIA_FILE.search(page):
                return "" if _BESIDE_THE_TEXT.search(label) else _UNSEEN
            if prefix.strip().lower() in self._hidden:
                return ""
            if not bar and _LANGUAGE_PREFIX.fullmatch(prefix):
                return _UNSEEN
        return label or _OTHER_WIKI.sub("", target, count=1)
