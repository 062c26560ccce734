"""Reads CSV and its relatives, with any of the usual separators, quoted or not, under title rows or with no header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from corpus.readers.document import Document
from corpus.readers.files import text_file
from corpus.readers.files.text_file import TextFile
from corpus.readers.records import QUERY_NAMES, SAMPLE_RECORDS, TEXT_NAMES, Record, documents_of_records, normal_name

SEPARATORS = "\t,;|"
MAX_TITLE_ROWS = 20
MAX_NAME_CHARACTERS = 80
_USUAL_NAMES = TEXT_NAMES | {"id", "label", "title", "url"}
_NO_SEPARATOR = "\x1f"
_COLUMN_NAME = re.compile(r"[^\W\d][\w ()/#%.:-]{0,39}(?<![.:])|#[\w ]{0,20}|")


class TableLayout(NamedTuple):
    separator: str
    quoted: bool
    names: list[str]
    rows_to_skip: int
    """This counts the header and the rows above it, but no empty rows."""


def find_layout(file: TextFile) -> TableLayout | None:
    """Returns None if the file is no table. Prose has commas too, so with no suffix the signs must be strong."""
    is_named_table = file.options.suffix in ("csv", "tsv")
    if file.options.text_documents and not is_named_table:
        return None
    candidates = [found for separator in SEPARATORS if (found := _judge(file, separator, is_named_table))]
    _, best = max(candidates, key=lambda candidate: candidate[0], default=(None, None))
    if not is_named_table or (best and _has_text_name(file, best.names)):
        return best
    # The file may have a single column, in which a comma is just text.
    rows, quoted = _sample(file.head, _NO_SEPARATOR)
    header = next((index for index, row in enumerate(rows[:MAX_TITLE_ROWS]) if _has_text_name(file, row)), None)
    if header is None and best:
        return best
    if header is None and len(rows) > 1 and re.fullmatch(r"\w+", rows[0][0]):
        header = 0
    names, rows_to_skip = (["1"], 0) if header is None else (rows[header], header + 1)
    return TableLayout(_NO_SEPARATOR, quoted, names, rows_to_skip)


def may_be_prose(file: TextFile) -> bool:
    """Tells whether the file looks like a table only by its commas, with no telling name, tabs or header."""
    layout = None if file.options.suffix in ("csv", "tsv") else find_layout(file)
    return bool(layout and layout.separator != "\t" and not _has_text_name(file, layout.names))


def read(file: TextFile, layout: TableLayout) -> Iterator[Document]:
    return documents_of_records(file, records(file, layout))


def _judge(file: TextFile, separator: str, is_named_table: bool) -> tuple[tuple[bool, float, int], TableLayout] | None:
    """Returns the layout that `separator` gives, if any, and its rank: a header, the rows that fit, the columns."""
    if separator not in file.head[:20_000]:
        return None
    rows, quoted = _sample(file.head, separator)
    lines = f"\n{file.head}"

    def is_spaced(row: list[str]) -> bool:
        """Tells whether a space follows the first separator, as it does in prose and seldom in a table."""
        return f"\n{row[0]}{separator} " in lines

    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        body = rows[index + 1 :]
        if len(row) < 2 or not _is_header(file, row) or _recurs(row, rows):
            continue
        fit = sum(len(_trimmed(other, len(row))) == len(row) for other in body) / len(body) if body else 1.0
        has_text_name = _has_text_name(file, row)
        is_tight = not is_spaced(row)
        if has_text_name:
            fits = is_named_table or (fit >= 0.5 and bool(body or is_tight))
        else:
            fits = (is_named_table and fit >= 0.7) or (len(body) >= 2 and fit >= 0.9 and is_tight)
            fits &= not any(_has_text_name(file, later) and _is_header(file, later) for later in body[:5])
        cells = 2 if has_text_name or len(row) > 2 else 1
        above_are_titles = all(sum(map(bool, above)) <= cells and len("".join(above)) < 200 for above in rows[:index])
        if fits and above_are_titles:
            names = [name.strip() or str(number) for number, name in enumerate(row, 1)]
            return (True, fit, len(row)), TableLayout(separator, quoted, names, index + 1)

    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    spaced = sum(map(is_spaced, rows)) > len(rows) / 2
    enough = count >= 0.9 * len(rows) if is_named_table else separator == "\t" and count == len(rows) >= 3
    if width > 1 and enough and not spaced and any(row[0] for row in rows):
        return (False, count / len(rows), width), TableLayout(separator, quoted, [str(n + 1) for n in range(width)], 0)
    return None


def _is_header(file: TextFile, row: list[str]) -> bool:
    names = [cell.strip() for cell in row]
    if _has_text_name(file, row):
        return all(len(name) <= MAX_NAME_CHARACTERS for name in names)
    return sum(map(bool, names)) > 1 and all(_COLUMN_NAME.fullmatch(name) and len(name.split()) <= 4 for name in names)


def _recurs(row: list[str], rows: list[list[str]]) -> bool:
    """Tells whether a cell of `row` comes again in its column, which makes it a label and not a column's name."""
    others = [other for other in rows if other != row and not _is_later_header(other, row)]
    return any(cell and [cell] == other[at : at + 1] for at, cell in enumerate(row) for other in others)


def _is_later_header(row: list[str], header: list[str]) -> bool:
    """Recognises the header of another table that was joined to this one. One familiar name alone may be a value."""
    first_names = _normal_names(tuple(header))
    if max(map(len, row), default=0) > MAX_NAME_CHARACTERS or first_names.isdisjoint(map(normal_name, row)):
        return False
    names = set(map(normal_name, row))
    is_familiar = len(names & (first_names | _USUAL_NAMES)) > 1
    is_telling = names >= first_names or not names.isdisjoint(_USUAL_NAMES)
    return is_familiar and is_telling and all(_COLUMN_NAME.fullmatch(cell.strip()) for cell in row)


@lru_cache(8)
def _normal_names(header: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(normal_name, header)) - {""}


def _has_text_name(file: TextFile, row: list[str]) -> bool:
    return bool(_text_names(file, row))


def _text_names(file: TextFile, row: list[str]) -> list[str]:
    wanted = {normal_name(name) for name in file.options.text_field or () if not name.isdecimal()} or TEXT_NAMES
    if file.options.finds_queries:
        wanted = wanted | set(QUERY_NAMES)
    return [cell for cell in row if len(cell) < MAX_NAME_CHARACTERS and normal_name(cell) in wanted]


def _sample(head: str, separator: str) -> tuple[list[list[str]], bool]:
    """Returns the first rows with content, and whether quotation marks enclose fields or are just text."""
    rows: list[list[str]] = []
    is_faulty = False
    reader = _reader(io.StringIO(head), separator, quoted=True)
    while len(rows) < SAMPLE_RECORDS:
        try:
            row = next(reader)
        except StopIteration:
            break
        except csv.Error as error:
            is_faulty |= "end of data" not in str(error) or len(head) < 60_000  # A long head may end inside a field.
            continue
        if any(map(str.strip, row)):
            rows.append(row)
    if is_faulty and separator in ("\t", _NO_SEPARATOR):  # Tools that write tabs seldom quote.
        unquoted = (row for row in _reader(io.StringIO(head), separator, quoted=False) if any(map(str.strip, row)))
        return list(islice(unquoted, SAMPLE_RECORDS)), False
    return rows, True


def _reader(lines: Iterable[str], separator: str, *, quoted: bool) -> Any:
    csv.field_size_limit(text_file.MAX_RECORD_CHARACTERS)
    quote = '"' if quoted else None
    return csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True)


def _trimmed(row: list[str], width: int) -> list[str]:
    return row if any(map(str.strip, row[width:])) else row[:width]


def _rows(file: TextFile, layout: TableLayout) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with its first line. In a TSV file, quotation marks that would merge rows are taken as text."""
    lines: list[str] = []

    def remembered() -> Iterator[str]:
        for _, line in file.lines():
            lines.append(line)
            yield f"{line}\n"

    reader, has_bare_quotes = _reader(remembered(), layout.separator, quoted=layout.quoted), False
    while True:
        first, fault, row = reader.line_num + 1, "", []
        lines.clear()
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            fault = str(error)
            if "field limit" in fault:
                file.check_record_size(text_file.MAX_RECORD_CHARACTERS + 1, first)
        is_odd = has_bare_quotes or fault or len(lines) > 1 or len(row) < len(layout.names)
        if layout.separator == "\t" and is_odd and _are_rows(lines, len(layout.names)):
            yield from enumerate((line.split("\t") for line in lines), first)  # The quotation mark was just text.
        elif fault:
            # An open quotation mark swallows the rows after it, and each of them is lost.
            file.skip_unfinished_record(f"the quotation marks do not pair up ({fault})", first, count=len(lines))
        else:
            # A writer that quotes would have enclosed this field, so from here on no quotation mark is its own.
            has_bare_quotes |= any('"' in cell and cell in lines[0].split("\t") for cell in row)
            yield first, row


def _are_rows(lines: list[str], width: int) -> bool:
    return all(line.count("\t") == width - 1 for line in lines if line.strip())


def records(file: TextFile, layout: TableLayout) -> Iterator[tuple[int, Record]]:
    names, to_skip, header = _distinct(layout.names), layout.rows_to_skip, None
    for line, row in _rows(file, layout):
        row = _trimmed(row, len(names))
        # In a table of one column, an empty line is how a spreadsheet saves an empty cell.
        is_wanted = any(map(str.strip, row)) or (file.keeps_every_row and not to_skip and (row or len(names) == 1))
        if not is_wanted or row == header:  # Files joined by `cat` repeat their header.
            continue
        if to_skip:
            to_skip, header = to_skip - 1, row
            if to_skip:
                file.drops.add("rows: above the header", " ".join(row))
        elif header and _is_later_header(row, layout.names):
            names, header = _later_names(file, row, layout.names, line), row
            file.drops.add("rows: a second header", " ".join(row))
        elif len(row) > len(names):
            file.skip_record(f"this row has {len(row)} fields and the header {len(names)}; quote the text", line)
        else:
            yield line, dict(zip(names, row, strict=False))


def _distinct(names: list[str]) -> list[str]:
    first_places = {name: place for place, name in reversed(list(enumerate(names, 1)))}
    return [name if first_places[name] == place else f"{name} {place}" for place, name in enumerate(names, 1)]


def _later_names(file: TextFile, row: list[str], first: list[str], line: int) -> list[str]:
    """Returns a later header's names as the first header spells them. It must have the columns that are read."""
    spelling = {normal_name(name): name for name in first}
    names = [spelling.get(normal_name(cell), cell.strip() or str(number)) for number, cell in enumerate(row, 1)]
    needed, present = _text_names(file, first) or first, set(names)
    if missing := [name for name in needed if name not in present and not name.isdecimal()]:
        raise file.error(f"a second header starts here, with no column {missing[0]!r}. Give each table a file.", line)
    return _distinct(names)
