"""Reads the rows of a user's labelled files, with the labels still as the files spell them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from bert_core.events import say, warn
from bert_core.settings import Settings
from corpus.labelled import entities
from corpus.labelled.columns import NO, PAIRS, YES, Columns, NoLabels, cell_text, choose_columns, table_options
from corpus.labelled.rows import read_rows
from corpus.readers import read_records
from corpus.readers.files.text_file import TextFile
from corpus.readers.records import SAMPLE_RECORDS, Record, normal_name

MISSING = {"", "n/a", "#n/a", "null", "nan", "<na>", r"\n"}
"""Spreadsheets, databases and pandas write these for a cell with no value."""


class Row(NamedTuple):
    first: str | list[str]
    second: str | None
    label: Any
    """This is a text, a tuple of texts if the file lists several labels, or a list with a tag for each word."""


class LabelledFiles:
    """Reads the files of one task. The training file comes first, and decides the columns."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings.evaluate
        self._options = table_options(settings.corpus, settings.evaluate.text_columns)
        self.columns: Columns | None = None
        """These are the training file's columns. Entities have none."""

    @property
    def unusual_text_columns(self) -> tuple[str, ...]:
        """Returns the names of the texts' columns, unless they would be chosen in any file or are mere numbers."""
        texts = self.columns.texts if self.columns else ()
        return () if texts in (("text",), *PAIRS) or any(map(str.isdecimal, texts)) else texts

    def read(self, path: Path) -> list[Row]:
        return read_rows(path, self._options, self._rows)

    def _rows(self, file: TextFile) -> Iterator[Row]:
        if entities.is_conll(file):
            yield from (Row(words, None, tags) for words, tags in entities.read_conll(file))
            return
        if entities.is_conllu(file):
            raise file.error(
                "this is CoNLL-U, and it has no entity tags. Add a last column with O, B-PER and the like."
            )
        records = _with_class_names(read_records(file), file)
        if not (sample := list(islice(records, SAMPLE_RECORDS))):
            return
        records = chain(sample, records)
        if tagged := entities.tagged_columns(sample[0][1]):
            yield from (Row(words, None, tags) for words, tags in entities.read_tagged(file, records, *tagged))
            return
        columns = choose_columns(file, [record for _, record in sample], self._settings, self.columns)
        self.columns = self.columns or columns
        labels, texts = (" and ".join(map(repr, names)) for names in (columns.labels, columns.texts))
        say(f"In {Path(file.name).name}, {labels} is taken as the label of {texts}")
        yield from _labelled_rows(file, records, columns, bool(self._settings.multi_label))


def _labelled_rows(
    file: TextFile, records: Iterable[tuple[int, Record]], columns: Columns, has_lists: bool
) -> Iterator[Row]:
    """If the user says that the cells are lists, an empty cell is an empty list."""
    rows, incomplete = 0, []
    for line, record in records:
        if any(isinstance(record.get(name), list | dict) for name in columns.texts):
            raise file.error("a row takes plain text, and this one has a list or an object.", line)
        texts, label = [cell_text(record.get(name)) for name in columns.texts], _label(record, columns.labels)
        if isinstance(record.get(columns.labels[0]), dict):
            raise file.error("a row takes a label or a list of labels, and this one has an object.", line)
        if has_lists and record.get(columns.labels[0]) == "" and len(columns.labels) == 1:
            label = ()
        if all(texts) and label is not None:
            rows += 1
            yield Row(texts[0], texts[1] if texts[1:] else None, label)
        else:
            incomplete.append(line)
    if not rows:
        raise NoLabels(f"{file.name}: none of its rows has both a text and a label.")
    if incomplete:
        warn(f"{file.name}: {len(incomplete):,} rows with no text or no label are left out (line {incomplete[0]}).")


def _label(record: Record, columns: tuple[str, ...]) -> str | tuple[str, ...] | None:
    """Returns None if the row is unlabelled. An empty tuple means that none of the labels applies."""
    if len(columns) > 1:
        cells = {name: cell_text(record.get(name)).lower() for name in columns}
        is_labelled = all(cell in (*YES, *NO) for cell in cells.values())
        return tuple(name for name in columns if cells[name] in YES) if is_labelled else None
    if isinstance(value := record.get(columns[0]), list):
        return tuple(text for text in map(cell_text, value) if text.lower() not in MISSING)
    return None if cell_text(value).lower() in MISSING else cell_text(value)


def _with_class_names(records: Iterable[tuple[int, Record]], file: TextFile) -> Iterator[tuple[int, Record]]:
    """Replaces the numbers of classes by the names that the Hub's Parquet files keep in their metadata."""

    def named(value: Any, names: list[str]) -> Any:
        if isinstance(value, list):
            return [named(each, names) for each in value]
        if isinstance(value, int):
            return names[value] if 0 <= value < len(names) else None  # The Hub marks an unlabelled row with -1.
        return value

    by_column = None
    for line, record in records:
        by_column = _class_names(file) if by_column is None else by_column  # It is known once a row has been read.
        yield line, {**record, **{column: named(record.get(column), names) for column, names in by_column.items()}}


def _class_names(file: TextFile) -> dict[str, list[str]]:
    metadata = (file.parquet_schema and file.parquet_schema.metadata) or {}
    by_column = {}
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        for column, feature in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if item.get("_type") == "ClassLabel":
                by_column[normal_name(column)] = list(map(str, item["names"]))
    return by_column
