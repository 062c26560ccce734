"""Counts what was left out of the corpus by reason, keeps a few examples of each, and words the warnings."""

from collections.abc import Iterable
from typing import Self

from bert_core.results.data import DropCounts

MAX_EXAMPLES, EXAMPLE_CHARACTERS = 3, 240
BAD_RECORD, CUT_OFF = "records: malformed", "files: the end is cut off"
BOILERPLATE_LINES, OTHER_LANGUAGE = "lines: boilerplate", "documents: another language"
BOILERPLATE, REPETITION, SYMBOLS = (f"documents: mostly {junk}" for junk in ("boilerplate", "repetition", "symbols"))
LARGE_SHARE = 0.3
_FILTERS = (
    ("junk", (BOILERPLATE, REPETITION, SYMBOLS), "set corpus.filter_junk=false"),
    ("language", (OTHER_LANGUAGE,), "list their languages in corpus.language, or set corpus.filter_language=false"),
)
"""Each filter has a name, its reasons, and a way to keep what it drops."""


class Drops(DropCounts):
    def add(self, reason: str, example: str = "", count: int = 1) -> None:
        if count:
            self.counts[reason] = self.counts.get(reason, 0) + count
        if example and len(examples := self.examples.setdefault(reason, [])) < MAX_EXAMPLES:
            examples.append(" ".join(example[:EXAMPLE_CHARACTERS].encode(errors="replace").decode().split()))

    def add_text(self, reason: str, text: str, document_id: str, count: int = 1) -> None:
        """Counts a document, or `count` lines of it. `extract --dropped` overrides this to print the whole text."""
        self.add(reason, text, count)

    def guess(self, wording: str, file: str) -> None:
        """Notes an assumption about a file, in words that follow "The file was". Call it once for each file."""
        if self.guesses.setdefault(wording, file) != file:
            self.further_files[wording] = self.further_files.get(wording, 0) + 1

    @classmethod
    def total(cls, parts: Iterable[DropCounts]) -> Self:
        total = cls()
        for part in parts:
            for guess, file in part.guesses.items():
                total.guess(guess, file)
            for guess, count in part.further_files.items():
                total.further_files[guess] = total.further_files.get(guess, 0) + count
            for reason, count in part.counts.items():
                total.counts[reason] = total.counts.get(reason, 0) + count
            for reason, examples in part.examples.items():
                known = total.examples.setdefault(reason, [])
                known += examples[: MAX_EXAMPLES - len(known)]
        return total

    def warnings(self, kept_documents: int | None = None) -> list[str]:
        """Given the number of documents that were kept, it also warns of a filter that dropped a large share."""
        warnings = []
        for guess, file in self.guesses.items():
            more = self.further_files.get(guess)
            warnings.append(f"{file} and {more:,} more were {guess}." if more else f"{file} was {guess}.")
        if count := self.counts.get(BAD_RECORD):
            warnings.append(f"Bad records skipped: {count:,}. {'. '.join(self.examples[BAD_RECORD])}.")
        if count := self.counts.get(CUT_OFF):
            warnings.append(f"Files that are cut off, and read as far as they are whole: {count:,}.")
        return warnings if kept_documents is None else warnings + self._filter_warnings(kept_documents)

    def _filter_warnings(self, kept_documents: int) -> list[str]:
        dropped = [sum(self.counts.get(reason, 0) for reason in reasons) for _, reasons, _ in _FILTERS]
        documents = kept_documents + sum(dropped)
        if sum(dropped) <= LARGE_SHARE * documents:
            return []
        return [
            f"The {name} filter dropped {count:,} of {documents:,} documents. "
            f"`bert-pipeline extract --dropped` prints them. To keep them, {way_out}."
            for (name, _, way_out), count in zip(_FILTERS, dropped, strict=True)
            if count > LARGE_SHARE * documents / len(_FILTERS)
        ]

    def aside(self) -> str:
        """Returns the counts in brackets, to end a message with, or an empty string if nothing was dropped."""
        listed = "; ".join(f"{count:,} {reason}" for reason, count in self.counts.items())
        return f" (dropped: {listed})" if listed else ""
