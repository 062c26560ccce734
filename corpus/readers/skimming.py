"""Looks for a file's faults quickly, for the checks before a run. It parses no web page and no page of a PDF."""

from collections.abc import Iterator

from bert_core.errors import Problems
from corpus.readers import read_documents
from corpus.readers.detection import format_of
from corpus.readers.files.text_file import TextFile

FILE_CHARACTERS = 1 << 16
"""However many files there are, at least this much of each is read."""


def skim(file: TextFile, problems: Problems) -> Iterator[int]:
    """Yields each document's rough size. A fault is raised, or if reading can go on after it, noted in `problems`."""
    if quicker := format_of(file).skim:
        return quicker(file, problems)
    return (len(document.text) for document in read_documents(file))


def up_to(sizes: Iterator[int], characters: int) -> Iterator[int]:
    for size in sizes:
        yield size
        if (characters := characters - size) < 0:
            return
