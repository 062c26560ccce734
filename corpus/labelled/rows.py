"""Finds a task's files, and reads their rows with the same readers as a corpus."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from bert_core.errors import UserError
from bert_core.events import warn
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions

MAX_ROWS = 1_000_000

Row = TypeVar("Row")


def read_rows(path: Path, options: ReadOptions, reader: Callable[[TextFile], Iterator[Row]]) -> list[Row]:
    try:
        with path.open("rb") as stream:
            file = TextFile(stream, str(path), options.for_file(path.name))
            rows = list(islice(reader(file), MAX_ROWS + 1))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if not rows:
        raise UserError(f"{path} has no labelled rows.")
    if len(rows) > MAX_ROWS:
        raise UserError(f"{path} has over {MAX_ROWS:,} rows, and a task is held in memory. Give a sample.")
    for warning in file.drops.warnings():
        warn(warning)
    return rows


def find_file(folder: Path, *splits: str) -> Path | None:
    """Finds the file of the first of `splits` that has one, such as `rte_dev.csv.gz` or `dev-00-of-01.parquet`."""
    for split in splits:
        name = re.compile(rf"([\w-]+[-_.])?{split}(-\d+-of-\d+)?(\.\w+){{0,2}}")
        found = [path for path in sorted(folder.iterdir()) if path.is_file() and name.fullmatch(path.name.lower())]
        found = [path for path in found if path.name.lower().startswith(split)] or found
        if len(found) > 1:
            raise UserError(f"{folder} has several {split} files: {found[0].name} and {found[1].name}. Keep one there.")
        if found:
            return found[0]
    return None


def as_number(label: object) -> float | None:
    """Returns the label as a finite number, or None. It accepts 2,5 for 2.5, as many spreadsheets write it."""
    with suppress(ValueError):
        if "_" not in str(label) and math.isfinite(number := float(str(label).replace(",", "."))):
            return number
    return None
