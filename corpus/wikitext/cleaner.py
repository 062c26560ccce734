"""Cleans one page: it renders templates and links, drops sentences with holes, and returns the paragraphs."""

import re
from collections.abc import Iterable

from corpus.filters.drops import Drops
from corpus.readers.unescape import unescape
from corpus.samples.sentences import split_paragraph
from corpus.wikitext.blocks import count_unrendered, paragraphs_of
from corpus.wikitext.links import LinkRenderer
from corpus.wikitext.markup import (
    HOLE,
    MAX_NESTING,
    TEMPLATE_BRACES,
    replace_elements,
    replace_nested,
    strip_formatting,
)
from corpus.wikitext.templates import TemplateRenderer
from corpus.wikitext.variants import render_rules

_LEFTOVER_MARKUP = re.compile(
    r"\{(?:[{|]|(?<=-\{))|\}[}-]|\[(?:\[|https?:)|\]\]|</?[a-zA-Z]++[ >/]|\|(?:[|}]|\s?\w{1,30}+\s?=|(?<=thumb\|))"
)
_NOTE_AFTER_A_SENTENCE = re.compile(
    rf"{HOLE}(?:(?:(?<=[.!?].)|(?<=[.!?][\"”)].)){HOLE}*+(?= |$)|(?:(?<=[.!?。！？].)|(?<=[.!?。！？] .))[{HOLE} ]*+$)"
)
_BRACKET = re.compile(r" ?[(（](?:[^()（）]|[(（][^()（）]{0,200}+[)）]){0,600}+[)）]")
_EMPTY_BRACKET = re.compile(r"\([ ,;:.、，；]*+[)）]|（[ ,;:.、，；]*+[)）]|\[ ?\]|「」|『』")
_DEBRIS = re.compile(r"\([ ,;]++|[ ,;]{1,9}+\)|[ ,]{1,9}(?:,|\.)(?= |$)")
_SIGNS_OF_DEBRIS = [re.compile(sign) for sign in (r",(?:(?<=[ ,],)|[.)])", r"\.(?<= \.)", r"\)(?<=[ ;]\))", r"\([ ,;]")]
"""These are much quicker to search for than `_DEBRIS`, since each starts at a rare character and not at a space."""
_SIGN_OF_EMPTY_BRACKET = re.compile(r"\([ ,;:.、，；)）]")


class WikitextCleaner:
    def __init__(
        self, drops: Drops, language: str = "en", hidden_namespaces: Iterable[str] = (), wiki: str | None = None
    ) -> None:
        """`wiki` is the name of the wiki's database. Without one, it is taken for the Wikipedia in `language`."""
        self._drops = drops
        self._language = language
        self._links = LinkRenderer(hidden_namespaces)
        self._templates = TemplateRenderer(wiki or f"{language.partition('-')[0]}wiki", self._links.render_all)

    def clean(self, wikitext: str) -> str:
        # A rule's bars do not divide a template's arguments, so the rules come first.
        text = replace_nested(render_rules(replace_elements(wikitext)), TEMPLATE_BRACES, self._templates.render)
        text = strip_formatting(self._links.render_all(text))
        paragraphs = [_tidy(self._without_holes(paragraph)) for paragraph in paragraphs_of(text, self._drops)]
        return "\n".join([paragraph for paragraph in paragraphs if any(map(str.isalpha, paragraph))])

    def _without_holes(self, paragraph: str) -> str:
        if not _is_holed(paragraph):
            return paragraph
        text, notes = _NOTE_AFTER_A_SENTENCE.subn("", paragraph)
        if notes:
            count_unrendered(self._drops, "passages", paragraph[max(0, paragraph.index(HOLE) - 80) :], notes)
        text = _BRACKET.sub(lambda bracket: self._kept(bracket[0], "brackets"), text)
        if not _is_holed(text):
            return text
        return "".join(self._kept(sentence, "sentences") for sentence in split_paragraph(text, self._language))

    def _kept(self, text: str, unit: str) -> str:
        if not _is_holed(text):
            return text
        count_unrendered(self._drops, unit, text)
        return ""


def _is_holed(text: str) -> bool:
    """Most text has none of markup's characters, and looking for each is much quicker than the pattern."""
    has_sign = "|" in text or "<" in text or "[" in text or "]" in text or "{" in text or "}" in text
    return HOLE in text or (has_sign and bool(_LEFTOVER_MARKUP.search(text)))


def _tidy(paragraph: str) -> str:
    """Clears the brackets and commas that stood around what was left out."""
    paragraph = _single_spaced(unescape(paragraph))
    for _ in range(MAX_NESTING):
        has_rare_bracket = "[" in paragraph or "（" in paragraph or "「" in paragraph or "『" in paragraph
        if not has_rare_bracket and not _SIGN_OF_EMPTY_BRACKET.search(paragraph):
            break
        paragraph, emptied = _EMPTY_BRACKET.subn("", paragraph)
        if not emptied:
            break
        paragraph = _single_spaced(paragraph)
    for sign in _SIGNS_OF_DEBRIS:
        if sign.search(paragraph):
            return _DEBRIS.sub(lambda debris: "(" if debris[0][0] == "(" else debris[0][-1], paragraph)
    return paragraph


def _single_spaced(text: str) -> str:
    return text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())
