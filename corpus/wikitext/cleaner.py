"""Cleans one page: it renders templates and links, drops sentences with holes, and returns the paragraphs."""

import re
from collections.abc import Iterable

from corpus.filters.drops import Drops
from corpus.readers.unescape import unescape
from corpus.samples.sentences import split_paragraph
from corpus.wikitext.blocks import paragraphs_of
from corpus.wikitext.markup import (
    HOLE,
    LINK_BRACKETS,
    MAX_NESTING,
    TEMPLATE_BRACES,
    replace_elements,
    replace_nested,
    strip_formatting,
)
from corpus.wikitext.templates import render_template

_MEDIA_FILE = re.compile(r"\.(jpe?g|png|svg|gif|tiff?|webp|og[gav]|webm|mp3|wav|flac|pdf|djvu|mid)\s*$", re.IGNORECASE)
_LANGUAGE_PREFIX = re.compile(r"(?!doi|voy|mw)[a-z]{2,3}(-[a-z]+)*|simple")
_OTHER_WIKI = re.compile(r"^:(?:[a-z-]{1,12}:)?")
_PLAIN_LINK = re.compile(r"\[\[(?:[^\[\]|:]*+\|)?([^\[\]|:]++)\]\](?!\])")
_LEFTOVER_MARKUP = re.compile(
    r"\{[{|]|\}\}|\[(?:\[|https?:)|\]\]|</?[a-zA-Z]++[ >/]|\|(?:[|}]|\s?\w{1,30}+\s?=|(?<=thumb\|))"
)
_NOTE_AFTER_A_SENTENCE = re.compile(
    rf"(?<=[.!?]){HOLE}++(?= |$)|(?<=[.!?][\"”)]){HOLE}++(?= |$)|(?<=[.!?。！？]) ?{HOLE}[{HOLE} ]*+$"
)
_BRACKET = re.compile(r" ?[(（](?:[^()（）]|[(（][^()（）]{0,200}+[)）]){0,600}+[)）]")
_EMPTY_BRACKET = re.compile(r"\([ ,;:.、，；]*+[)）]|（[ ,;:.、，；]*+[)）]|\[ ?\]|「」|『』")
_DEBRIS = re.compile(r"\([ ,;]++|[ ,;]{1,9}+\)|[ ,]{1,9}(?:,|\.)(?= |$)")
_SIGNS_OF_DEBRIS = [re.compile(sign) for sign in (r",(?:(?<=[ ,],)|[.)])", r"\.(?<= \.)", r"\)(?<=[ ;]\))", r"\([ ,;]")]
"""These are much quicker to search for than `_DEBRIS`, since each starts at a rare character and not at a space."""


class WikitextCleaner:
    def __init__(self, drops: Drops, language: str = "en", hidden_namespaces: Iterable[str] = ()) -> None:
        """`hidden_namespaces` are the wiki's own names for files and categories; the English ones work everywhere."""
        self._drops = drops
        self._language = language
        self._hidden = {name.lower() for name in (*hidden_namespaces, "file", "image", "category")}

    def clean(self, wikitext: str) -> str:
        text = replace_nested(replace_elements(wikitext), TEMPLATE_BRACES, self._render_template)
        text = strip_formatting(self._render_links(text))
        paragraphs = (_tidy(self._without_holes(paragraph)) for paragraph in paragraphs_of(text))
        return "\n".join(paragraph for paragraph in paragraphs if any(map(str.isalpha, paragraph)))

    def _render_template(self, template: str) -> str:
        return render_template(template, self._render_links)

    def _render_links(self, text: str) -> str:
        if "[[" in text:  # Nine links in ten are plain, and one split renders them all.
            text = "".join(_PLAIN_LINK.split(text))
        return replace_nested(text, LINK_BRACKETS, self._render_link)

    def _render_link(self, link: str) -> str:
        target, bar, label = link.partition("|")
        prefix, colon, page = target.partition(":")
        if colon and prefix:
            # A wiki accepts more names for its file namespace than its dump lists, so the ending counts too.
            is_media = prefix.lower() != "media" and _MEDIA_FILE.search(page)
            if is_media or prefix.strip().lower() in self._hidden or (not bar and _LANGUAGE_PREFIX.fullmatch(prefix)):
                return ""
        return label or _OTHER_WIKI.sub("", target, count=1)

    def _without_holes(self, paragraph: str) -> str:
        if HOLE not in paragraph and not _LEFTOVER_MARKUP.search(paragraph):
            return paragraph
        paragraph = _NOTE_AFTER_A_SENTENCE.sub("", paragraph)
        paragraph = _BRACKET.sub(lambda bracket: self._kept(bracket[0], "brackets"), paragraph)
        return "".join(self._kept(sentence, "sentences") for sentence in split_paragraph(paragraph, self._language))

    def _kept(self, text: str, unit: str) -> str:
        if HOLE not in text and not _LEFTOVER_MARKUP.search(text):
            return text
        self._drops.add(f"{unit}: markup that cannot be rendered", text.replace(HOLE, "{{…}}"))
        return ""


def _tidy(paragraph: str) -> str:
    """Clears the brackets and commas that stood around what was left out."""
    paragraph = _single_spaced(unescape(paragraph))
    for _ in range(MAX_NESTING):
        paragraph, emptied = _EMPTY_BRACKET.subn("", paragraph)
        if not emptied:
            break
        paragraph = _single_spaced(paragraph)
    if any(sign.search(paragraph) for sign in _SIGNS_OF_DEBRIS):
        paragraph = _DEBRIS.sub(lambda debris: "(" if debris[0][0] == "(" else debris[0][-1], paragraph)
    return paragraph


def _single_spaced(text: str) -> str:
    return text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())
