"""Reads GLUE MRPC from a folder in any of its usual layouts."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bert_core.errors import UserError
from bert_core.events import warn
from corpus.pair_tasks import Example, PairTask
from corpus.readers.text_file import TextFile

MRPC = "mrpc"
OFFICIAL_ROWS = (3668, 408)
ORIGINAL_TRAIN = "msr_paraphrase_train.txt"

_SPLIT_FILE = r"(?:glue-|mrpc[-_])?(?:{})(?:-\d+-of-\d+)?\.(?:tsv|csv|parquet|jsonl)"
_COLUMN_NAMES = {
    "label": ("quality", "label"),
    "first": ("#1 string", "sentence1", "text1"),
    "second": ("#2 string", "sentence2", "text2"),
}
_LABELS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "not_equivalent": 0, "equivalent": 1}

Row = dict[str, Any]


def read_mrpc(folder: Path) -> PairTask:
    if not folder.is_dir():
        raise UserError(f"There is no folder at {folder}. Give --mrpc the folder that holds MRPC's files.")
    # A GLUE folder has other tasks' files under the same names, so a subfolder named MRPC comes first.
    for candidate in [*(path for path in folder.iterdir() if path.is_dir() and path.name.lower() == MRPC), folder]:
        if task := _read_layout(candidate):
            if (len(task.train), len(task.dev)) != OFFICIAL_ROWS:
                warn(
                    f"{candidate} has {len(task.train):,} training and {len(task.dev):,} dev pairs, where MRPC has "
                    f"{OFFICIAL_ROWS[0]:,} and {OFFICIAL_ROWS[1]}. Scores will not compare with published ones."
                )
            return task
    raise UserError(
        f"{folder} does not hold MRPC. It needs train.tsv and dev.tsv, or the Hub's train and validation Parquet, "
        f"or {ORIGINAL_TRAIN} and dev_ids.tsv."
    )


def _read_layout(folder: Path) -> PairTask | None:
    def find(pattern: str) -> Path | None:
        return next((path for path in sorted(folder.iterdir()) if re.fullmatch(pattern, path.name.lower())), None)

    train, dev = find(_SPLIT_FILE.format("train")), find(_SPLIT_FILE.format("dev|validation"))
    if train and dev:
        return PairTask(name=MRPC, train=_examples(train, list(_rows(train))), dev=_examples(dev, list(_rows(dev))))
    original, ids = find(re.escape(ORIGINAL_TRAIN)), find(r"(mrpc_)?dev_ids\.tsv")
    if not original or not ids:
        return None
    dev_ids = {tuple(re.findall(r"\d+", line)) for _, line in _lines(ids)}
    splits: dict[bool, list[tuple[int, Row]]] = {True: [], False: []}
    for number, row in _rows(original):
        splits[(row.get("#1 id"), row.get("#2 id")) in dev_ids].append((number, row))
    if not splits[True]:
        raise UserError(f"{ids} names no pair of {original}. It needs two ids on each line.")
    return PairTask(name=MRPC, train=_examples(original, splits[False]), dev=_examples(original, splits[True]))


def _examples(path: Path, rows: list[tuple[int, Row]]) -> list[Example]:
    if not rows:
        raise UserError(f"{path} has no sentence pairs. Fetch MRPC again.")
    examples = []
    for number, row in rows:
        label, first, second = (next((row[n] for n in names if n in row), None) for names in _COLUMN_NAMES.values())
        if str(label).lower() not in _LABELS or not isinstance(first, str) or not isinstance(second, str):
            raise UserError(f"{path}, row {number}: expected a label of 0 or 1 and two sentences. Fetch MRPC again.")
        examples.append(Example(first, second, _LABELS[str(label).lower()]))
    return examples


def _rows(path: Path) -> Iterator[tuple[int, Row]]:
    try:
        if path.suffix.lower() == ".parquet":
            rows = list(enumerate(pq.read_table(path).to_pylist(), 1))
        elif path.suffix.lower() == ".jsonl":
            rows = [(number, dict(json.loads(line))) for number, line in _lines(path)]
        else:
            rows = list(_table_rows(path))
    except (pa.ArrowException, ValueError, TypeError, csv.Error) as error:
        raise UserError(f"{path} is damaged ({error}). Fetch MRPC again.") from None
    return ((number, {name.lower(): value for name, value in row.items()}) for number, row in rows)


def _table_rows(path: Path) -> Iterator[tuple[int, Row]]:
    lines = _lines(path)
    is_header = re.compile("|".join(_COLUMN_NAMES["first"]), re.IGNORECASE).search
    start = next((index for index, (_, line) in enumerate(lines) if is_header(line)), None)
    if start is None:
        raise UserError(f"{path} has no header with '#1 String' or 'sentence1'. Is it MRPC?")
    header, *body = [line for _, line in lines[start:]]
    separator = max("\t,;|", key=header.count)
    # MRPC's own files have bare quotation marks, and any CSV rule loses rows. A spreadsheet saves them quoted.
    quoted = separator != "\t" or all(_is_quoted_properly(field) for line in body for field in line.split("\t"))
    for (number, _), line in zip(lines[start + 1 :], body, strict=True):
        names, fields = csv.reader(
            [header, line], delimiter=separator, quotechar='"' if quoted else None, skipinitialspace=True
        )
        if any(field.strip() for field in fields[len(names) :]):
            raise UserError(f"{path}, row {number}: more fields than the header has. Fetch MRPC again.")
        if any(field.strip() for field in fields):
            yield number, {name.strip(): field.strip() for name, field in zip(names, fields, strict=False)}


def _is_quoted_properly(field: str) -> bool:
    return '"' not in field or bool(re.fullmatch(r'"(?:[^"]|"")*+"', field))


def _lines(path: Path) -> list[tuple[int, str]]:
    with path.open("rb") as stream:
        text = TextFile(stream, str(path))
        lines = [(number, line) for number, line in text.lines() if line.strip()]
    if text.met_bad_bytes:
        raise UserError(f"{path} has bytes that are no characters. Fetch MRPC again.")
    return lines
