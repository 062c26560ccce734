"""Tells whether a document is in a wanted language. A document that may be in one is kept."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from langcodes import Language
from langcodes.tag_parser import LanguageTagError
from py3langid.langid import MODEL_FILE, LanguageIdentifier

MIN_CONFIDENCE, MAX_DOUBT = 0.9, 0.005
"""A document is dropped only if another language is at least that likely, and no wanted one is more than this."""
MAIN_SHARE = 0.2
EXCERPTS, EXCERPT_CHARACTERS = 4, 150
NO_LANGUAGE = "zxx"
_NEIGHBOURS = (
    "ar ary arz",
    "el grc",
    "fr gcf gcr",
    "he hbo",
    "hr bs sr",
    "id ms",
    "ku sdh",
    "no nb nn",
    "oc lij",
    "zh yue wuu",
)
"""The identifier takes the languages of each group for one another, so they count as the first of the group."""
_GROUP_OF = {code: group.split()[0] for group in _NEIGHBOURS for code in group.split()}
_KNOWN_SCRIPTS = {"hr": ("Latn", "Cyrl"), "zh": ("Hans", "Hant")}
"""The identifier knows these languages in two scripts. Any other counts as known in its usual script only."""


class Identified(NamedTuple):
    language: str
    """This is the most likely language."""
    possible: frozenset[str]
    """If the identifier is confident, no other languages than these are possible. If it is not, this is empty."""

    def is_none_of(self, wanted: frozenset[str]) -> bool:
        return bool(self.possible) and self.possible.isdisjoint(wanted)


def identify(text: str) -> Identified:
    """Identifies the language from excerpts that are spread over the text, so that a long text costs no more."""
    if (step := len(text) // EXCERPTS) > EXCERPT_CHARACTERS:
        starts = (number * step + (step - EXCERPT_CHARACTERS) // 2 for number in range(EXCERPTS))
        text = " ".join(text[start : start + EXCERPT_CHARACTERS] for start in starts)
    likelihoods: dict[str, float] = {}
    for label, likelihood in _identifier().rank(text):
        if likelihoods and likelihood <= MAX_DOUBT:
            break
        language = _group_of(label)
        likelihoods[language] = likelihoods.get(language, 0) + likelihood
    language = max(likelihoods, key=likelihoods.__getitem__)
    is_confident = likelihoods[language] >= MIN_CONFIDENCE and language != NO_LANGUAGE
    return Identified(language, frozenset(likelihoods if is_confident else ()))


def main_languages(sample: Sequence[Identified]) -> frozenset[str]:
    """Returns the languages that each have a large share of the sample. There may be none."""
    counts = Counter(each.language for each in sample if each.language != NO_LANGUAGE)
    return frozenset(language for language, count in counts.items() if count >= MAIN_SHARE * counts.total())


@cache
def known_language(tag: str) -> str | None:
    """Returns what `identify` calls the language of a tag such as `pt-BR`, `zh-yue` or `deu`, if it knows it."""
    try:
        language, script = _group_of(tag), Language.get(tag).script
    except LanguageTagError:
        return None
    if language == NO_LANGUAGE or language not in map(_group_of, _identifier().labels):
        return None
    if script and script not in _KNOWN_SCRIPTS.get(language, [Language.get(language).maximize().script]):
        return None
    return language


@cache
def _group_of(tag: str) -> str:
    code = Language.get(tag).prefer_macrolanguage().language or "und"
    return _GROUP_OF.get(code, code)


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
