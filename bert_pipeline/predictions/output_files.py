"""Writes rows as JSON Lines, CSV or Parquet. A file appears only once it is whole."""

import base64
import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from bert_core.errors import UserError
from bert_core.files import replacing
from corpus.readers.files.decoding import UNDECODED

Row = dict[str, Any]
Columns = dict[str, pa.DataType | None]

SUFFIXES = (".jsonl", ".csv", ".tsv", ".parquet")
ROW_GROUP_ROWS = 4096
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)?|\.\d+)([eE][-+]?\d+)?")


def check_output(target: Path, source: Path) -> None:
    if target.suffix.lower() not in SUFFIXES:
        raise UserError(f"The name of {target} does not say its format. End it in one of {', '.join(SUFFIXES)}.")
    if target.is_dir() or (target.exists() and source.exists() and target.samefile(source)):
        raise UserError(
            f"{target} is {'a folder' if target.is_dir() else 'the input'}. Name another file for the output."
        )


def write_rows(rows: Iterable[Row], columns: Columns, target: Path, *, for_spreadsheet: bool) -> None:
    """With `for_spreadsheet`, a table begins with the byte-order mark without which Excel misreads UTF-8."""
    with replacing(target) as temporary:
        if (suffix := target.suffix.lower()) == ".parquet":
            _write_parquet(iter(rows), columns, temporary)
            return
        encoding = "utf-8-sig" if for_spreadsheet and suffix != ".jsonl" else "utf-8"
        with temporary.open("w", encoding=encoding, errors="replace", newline="") as file:
            if suffix == ".jsonl":
                write_json_lines(rows, file)
            else:
                writer = csv.writer(file, delimiter="," if suffix == ".csv" else "\t")
                writer.writerow(map(_cell, columns))
                writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)


def write_json_lines(rows: Iterable[Row], file: TextIO) -> None:
    file.writelines(f"{_json(row)}\n" for row in rows)


def _json(value: object) -> str:
    """Escapes the rare characters that some readers take for the end of a line, and halves of characters."""
    text = json.dumps(_plain(value), ensure_ascii=False)
    return re.sub("[\x85\u2028\u2029\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _plain(value: object) -> object:
    """Turns what JSON cannot hold into what it can: bytes into Base64, not-a-number into null, and dates into text."""
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if isinstance(value, str | int | None) else str(value)


def _cell(value: object) -> str:
    """A spreadsheet would run a cell that starts like a formula, so that gets an apostrophe. A number is harmless."""
    plain = _plain(value)
    text = "" if plain is None else plain if isinstance(plain, str) else _json(plain)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _write_parquet(rows: Iterator[Row], columns: Columns, file: Path) -> None:
    """A column whose values are of several kinds is written as text."""

    def as_text(value: object) -> str | None:
        return None if value is None else UNDECODED.sub("\ufffd", value) if isinstance(value, str) else _json(value)

    schema = pa.schema([(name, pa.string() if kind is None else kind) for name, kind in columns.items()])
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        while chunk := list(islice(rows, ROW_GROUP_ROWS)):
            values = {name: [row.get(name) for row in chunk] for name in columns}
            values |= {name: list(map(as_text, values[name])) for name, kind in columns.items() if kind is None}
            writer.write_table(pa.table(values, schema))
