"""Counts what was left out of the corpus by reason, keeps a few examples of each, and words the warnings."""

from collections.abc import Iterable
from typing import Self

from bert_core.results.data import DropCounts

MAX_EXAMPLES, EXAMPLE_CHARACTERS = 3, 240
BAD_RECORD, CUT_OFF = "records: malformed", "files: the end is cut off"


class Drops(DropCounts):
    def add(self, reason: str, example: str = "", count: int = 1) -> None:
        if count:
            self.counts[reason] = self.counts.get(reason, 0) + count
        if example and len(examples := self.examples.setdefault(reason, [])) < MAX_EXAMPLES:
            examples.append(" ".join(example[:EXAMPLE_CHARACTERS].encode(errors="replace").decode().split()))

    @classmethod
    def total(cls, parts: Iterable[DropCounts]) -> Self:
        total = cls()
        for part in parts:
            total.guesses = part.guesses | total.guesses
            for reason, count in part.counts.items():
                total.add(reason, count=count)
                for example in part.examples.get(reason, []):
                    total.add(reason, example, count=0)
        return total

    def warnings(self) -> list[str]:
        warnings = [f"{file} was {guess}." for guess, file in self.guesses.items()]
        if count := self.counts.get(BAD_RECORD):
            warnings.append(f"Bad records skipped: {count:,}. {'. '.join(self.examples[BAD_RECORD])}.")
        if count := self.counts.get(CUT_OFF):
            warnings.append(f"Files that are cut off, and read as far as they are whole: {count:,}.")
        return warnings

    def aside(self) -> str:
        """Returns the counts in brackets, to end a message with, or an empty string if nothing was dropped."""
        listed = "; ".join(f"{count:,} {reason}" for reason, count in self.counts.items())
        return f" (dropped: {listed})" if listed else ""
