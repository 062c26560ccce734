"""Runs the parsers of the extra `documents` on a file's content, within limits that grow with its size."""

from collections.abc import Callable, Sized
from functools import cache
from typing import TypeVar

from bert_core.errors import UserError
from bert_core.extras import require_extra
from bert_core.processes import confined
from corpus.documents import UnreadableDocument
from corpus.readers.files.text_file import TextFile

Result = TypeVar("Result")
BASE_SECONDS, SECONDS_PER_MIB = 5, 20
"""This is CPU time. Real files take a tenth of it or less."""
BASE_MEMORY, MEMORY_PER_BYTE = 1 << 30, 8


def require_parsers(file: TextFile, kind: str) -> None:
    """`kind` is the format's name, such as "PDF"."""
    try:
        _require_extra_once(f"reading {kind}")
    except UserError as error:
        raise file.error(str(error)) from None


@cache
def _require_extra_once(purpose: str) -> None:
    require_extra("documents", purpose)


def parse(file: TextFile, parser: Callable[..., Result], content: Sized, *arguments: object) -> Result:
    seconds = BASE_SECONDS + SECONDS_PER_MIB * len(content) / 2**20
    memory = BASE_MEMORY + MEMORY_PER_BYTE * len(content)
    try:
        return confined.call(parser, content, *arguments, seconds=seconds, memory=memory)
    except UnreadableDocument as error:
        raise file.error(str(error)) from None
    except confined.OverLimit as error:
        raise file.error(f"reading it {error}, far beyond what its size explains. Move it out of the corpus.") from None
