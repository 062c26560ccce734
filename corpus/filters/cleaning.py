"""Applies the filters for junk and language to a file's documents as they are read, and counts what they drop."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from corpus.filters import junk, language
from corpus.filters.drops import BOILERPLATE_LINES, OTHER_LANGUAGE
from corpus.readers import document_id
from corpus.readers.document import Document
from corpus.readers.files.text_file import TextFile
from corpus.readers.records import SAMPLE_RECORDS


class _Judged(NamedTuple):
    document: Document
    cleaned: junk.Cleaned


def filtered(
    file: TextFile, documents: Iterator[Document], *, for_junk: bool, for_language: bool
) -> Iterator[Document]:
    """Yields the documents that pass, without their boilerplate. Titles and queries are left as they are."""
    judged: Iterator[_Judged] = (
        # A pair's passage stays whole, since any of its lines may be the answer.
        _Judged(each, junk.clean(each.text, removes_lines=not each.is_pair) if for_junk else junk.Cleaned(each.text))
        for each in documents
    )
    if for_language:
        judged = _in_given_languages(file, judged) if file.options.languages else _in_main_languages(file, judged)
    # Drops are counted last, so that those beyond `max_documents` are not, however far the filter has read ahead.
    for document, (text, removed_lines, reason) in judged:
        if reason:
            file.drops.add_text(reason, document.text, document_id(document, file.name))
            continue
        if removed_lines:
            removed = "\n".join(removed_lines)
            file.drops.add_text(BOILERPLATE_LINES, removed, document_id(document, file.name), len(removed_lines))
        yield document._replace(text=text)


def _in_given_languages(file: TextFile, judged: Iterator[_Judged]) -> Iterator[_Judged]:
    known = {tag: language.known_language(tag) for tag in file.options.languages}
    if unknown := " or ".join(repr(tag) for tag, code in known.items() if not code):
        problem = f"the language identifier does not know {unknown}, which corpus.language names"
        if file.options.filter_language:
            raise file.error(f"{problem}. Give codes such as en or pt-BR, or set corpus.filter_language=false.")
        file.guess(f"not filtered by language, since {problem}")
        return judged
    wanted = frozenset(filter(None, known.values()))
    return (_unless_in(wanted, each, _identify(each)) for each in judged)


def _in_main_languages(file: TextFile, judged: Iterator[_Judged]) -> Iterator[_Judged]:
    """Keeps the main languages of the first documents. The notice is given only if that drops one."""
    first = list(islice(judged, SAMPLE_RECORDS))
    if len(first) * language.MAIN_SHARE <= 1:  # Each of so few documents has a main language.
        yield from first
        return
    sample = list(map(_identify, first))
    if not (wanted := language.main_languages(list(filter(None, sample)))):
        notice = "not filtered by language, since it has no main one; corpus.language names those to keep"
        if any(sample):
            file.guess(notice)
        yield from chain(first, judged)
        return
    notice = f"filtered to its main languages ({', '.join(sorted(wanted))}); corpus.language names those to keep"
    for each, identified in chain(zip(first, sample, strict=True), ((each, _identify(each)) for each in judged)):
        if (verdict := _unless_in(wanted, each, identified)) is not each:
            file.guess(notice)
        yield verdict


def _identify(judged: _Judged) -> language.Identified | None:
    return None if judged.cleaned.reason else language.identify(judged.cleaned.text)


def _unless_in(wanted: frozenset[str], judged: _Judged, identified: language.Identified | None) -> _Judged:
    """Marks the document as dropped, unless it may be in a wanted language."""
    if identified and identified.is_none_of(wanted):
        return judged._replace(cleaned=judged.cleaned._replace(reason=OTHER_LANGUAGE))
    return judged
