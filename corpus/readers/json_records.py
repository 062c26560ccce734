"""Streams records from JSON Lines, from a JSON array, and from objects that are spread over many lines."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from corpus.readers.document import Document
from corpus.readers.files.text_file import TextFile
from corpus.readers.format import Format
from corpus.readers.json_tables import rows_in
from corpus.readers.records import Record, documents_of_records, first_records

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_TOO_DEEP = "the JSON is nested too deeply, or has too long a number"
_PYTHON_KEY = r"\{\s*u?'[^'\n]{1,80}'\s*:"


def find_format(file: TextFile) -> Format | None:
    starts_with_object = file.starts_with(r'\{\s*["}]')
    if starts_with_object and _ignores_lines(file.head.lstrip()):
        return Format("JSON objects", read_objects, records=object_records)
    # The first line may be a malformed record. Lines of bare strings look like quoted prose, so they need the suffix.
    if (
        starts_with_object
        or file.starts_with(r'[^\n]*\n\{"[^\n]*\}\s*\n\{"')
        or (file.options.suffix == "jsonl" and file.starts_with('"'))
    ):
        return Format("JSON Lines", read_lines, rb"\n", line_records)
    if file.starts_with(r'\[\s*(\{\s*["}]|"(?:[^"\\]|\\.)*+("\s*[,\]]|\\?$)|\]\s*$)') or _is_array_of_arrays(file):
        return Format("JSON array", read_array, records=array_records)
    if file.options.text_documents or file.options.suffix in ("md", "markdown"):
        return None
    if file.starts_with(rf"(\[\s*)?{_PYTHON_KEY}"):
        raise file.error("these are Python dictionaries, and not JSON. Write them with json.dumps, not with print.")
    if file.starts_with(r'((```|//|/\*|#)[^\n]*\n\s*+)++(\[\s*+)?\{\s*+"'):
        raise file.error("a line that is not JSON stands before the JSON. Remove it.")
    return None


def _ignores_lines(head: str) -> bool:
    """Tells whether the first object takes several lines, or shares its line with a comma or with the next object."""
    try:
        end = _DECODER.raw_decode(head)[1]
    except (ValueError, RecursionError):  # It is damaged, or longer than the head.
        return bool(re.match(r"[^\n]*([{\[,][ \t]*\n(?!\{[^\n]*\}\n\{)|\n[ \t])", head))
    return "\n" in head[:end] or head[end : end + 80].lstrip(" \t").startswith((",", "{"))


def _is_array_of_arrays(file: TextFile) -> bool:
    """A wiki's link also starts with two brackets, so the first row must be whole JSON with a text in it."""
    with suppress(ValueError, RecursionError):
        if start := re.match(r"\s*\[\s*(?=\[)", file.head):
            row, end = _DECODER.raw_decode(file.head, start.end())
            return any(isinstance(cell, str) for cell in row) and bool(re.match(r"\s*(,\s*\[|\]\s*$)", file.head[end:]))
    return False


def read_lines(file: TextFile) -> Iterator[Document]:
    sample = []
    if file.piece.start or file.piece.end:  # Every piece must take its text from the same field.
        with file.from_start() as whole:
            sample = [record for _, record in first_records(whole, line_records(whole))]
    return documents_of_records(file, line_records(file), sample)


def read_objects(file: TextFile) -> Iterator[Document]:
    return documents_of_records(file, object_records(file))


def read_array(file: TextFile) -> Iterator[Document]:
    return documents_of_records(file, array_records(file))


def line_records(file: TextFile) -> Iterator[tuple[int, Record]]:
    return _records(file, _unwrapped(file, _line_values(file)))


def object_records(file: TextFile) -> Iterator[tuple[int, Record]]:
    return _records(file, _unwrapped(file, _values(file, in_array=False)))


def array_records(file: TextFile) -> Iterator[tuple[int, Record]]:
    """If the rows are arrays, their columns are named `1`, `2` and so on, as in a table with no header."""
    values = _values(file, in_array=True)
    if _is_array_of_arrays(file):
        values = ((line, _numbered(row) if isinstance(row, list) else row) for line, row in values)
    return _records(file, values)


def _numbered(row: list[object]) -> Record:
    return {str(number): cell for number, cell in enumerate(row, 1)}


def _unwrapped(file: TextFile, values: Iterator[tuple[int, object]]) -> Iterator[tuple[int, object]]:
    """If the whole file is one object, that may be a table, whose rows are then yielded in its place."""
    first = list(islice(values, 2))
    only = first[0][1] if len(first) == 1 and not file.piece.start else None
    if isinstance(only, dict) and (rows := rows_in(file, only)) is not None:
        file.counted_unit = "row"
        yield from enumerate(rows, 1)
    else:
        yield from chain(first, values)


def _line_values(file: TextFile) -> Iterator[tuple[int, object]]:
    for number, line in file.lines():
        if line.strip():
            try:
                yield number, _DECODER.decode(line)
            except json.JSONDecodeError as error:
                file.skip_unfinished_record(f"this is not one JSON object on one line ({error.msg})", number)
            except (ValueError, RecursionError):
                file.skip_record(_TOO_DEEP, number)


def _values(file: TextFile, *, in_array: bool) -> Iterator[tuple[int, object]]:
    """Yields the items of the file's array, or else the values that follow one another in it."""
    chunks = file.chunks()
    buffer = next(chunks)
    position = buffer.index("[") + 1 if in_array else 0
    line = 1 + buffer.count("\n", 0, position)
    while True:
        start = _BETWEEN_ITEMS.match(buffer, position).end()  # type: ignore[union-attr]
        line, position = line + buffer.count("\n", position, start), start
        if in_array and buffer.startswith("]", start):
            if buffer[start + 1 :].strip() or any(map(str.strip, chunks)):
                raise file.error("more text follows the end of the JSON array. Give one array, or JSON Lines.", line)
            return
        try:
            item, end = _DECODER.raw_decode(buffer, start)
        except json.JSONDecodeError as error:
            is_open = error.msg.startswith("Unterminated")
            is_unfinished = is_open or error.pos > len(buffer) - 16
            if is_unfinished:
                file.check_record_size(len(buffer) - start, line)
                if more := _read_at_least(chunks, len(buffer) - start):
                    buffer, position = buffer[start:] + more, 0
                    continue
            # There is no telling where the next record starts.
            if not is_unfinished or (not is_open and buffer[error.pos :].rstrip().endswith(("}", "]"))):
                line += buffer.count("\n", start, error.pos)
                raise file.error(f"the JSON is damaged ({error.msg}). Mend it.", line) from None
            if in_array or start < len(buffer):
                file.cut_off(f"the JSON {'array' if in_array else 'object'} is cut off", line)
            return
        except (ValueError, RecursionError):
            raise file.error(f"{_TOO_DEEP}. Mend it.", line) from None
        else:
            file.check_record_size(end - start, line)
            yield line, item
            line, position = line + buffer.count("\n", start, end), end


def _read_at_least(chunks: Iterator[str], characters: int) -> str:
    """Reads over `characters` more. The caller thus doubles its buffer, which keeps a long record's time linear."""
    pieces = []
    for chunk in chunks:
        pieces.append(chunk)
        characters -= len(chunk)
        if characters < 0:
            break
    return "".join(pieces)


def _records(file: TextFile, values: Iterator[tuple[int, object]]) -> Iterator[tuple[int, Record]]:
    for line, item in values:
        if isinstance(item, dict) and item:
            yield line, item
        elif isinstance(item, str):
            yield line, {"text": item}
        elif item not in ({}, None):
            file.skip_record("this is JSON, but no object with a text field", line)
        elif file.keeps_every_row:
            yield line, {}
