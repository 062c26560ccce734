"""Streams records from JSON Lines, and from a JSON array of objects or of strings."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from corpus.readers.document import Document
from corpus.readers.files.text_file import TextFile
from corpus.readers.format import Format
from corpus.readers.records import SAMPLE_RECORDS, Record, documents_of_records

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_TOO_DEEP = "the JSON is nested too deeply, or has too long a number"


def find_format(file: TextFile) -> Format | None:
    # The first line may be a malformed record. Lines of bare strings look like quoted prose, so they need the suffix.
    if file.starts_with(r'\{\s*["}]|[^\n]*\n\{"[^\n]*\}\s*\n\{"') or (
        file.options.suffix == "jsonl" and file.starts_with('"')
    ):
        return Format("JSON Lines", read_lines, rb"\n", line_records)
    if file.starts_with(r'\[\s*(\{\s*["}]|"(?:[^"\\]|\\.)*+("\s*[,\]]|\\?$)|\]\s*$)'):
        return Format("JSON array", read_array, records=array_records)
    return None


def read_lines(file: TextFile) -> Iterator[Document]:
    if file.head.lstrip().partition("\n")[0].strip() == "{":
        problem = "this is one JSON object over many lines"
        raise file.error(f"{problem}. Give an array of records, or one record on each line.")
    sample = []
    for line in file.head.split("\n", SAMPLE_RECORDS)[:SAMPLE_RECORDS]:
        with suppress(ValueError, RecursionError):
            if isinstance(record := _DECODER.decode(line), dict) and record:
                sample.append(record)
    return documents_of_records(file, line_records(file), sample)


def read_array(file: TextFile) -> Iterator[Document]:
    return documents_of_records(file, array_records(file))


def line_records(file: TextFile) -> Iterator[tuple[int, Record]]:
    for number, line in file.lines():
        if line.strip():
            try:
                yield from _as_record(file, _DECODER.decode(line), number)
            except json.JSONDecodeError as error:
                file.skip_unfinished_record(f"this is not one JSON object on one line ({error.msg})", number)
            except (ValueError, RecursionError):
                file.skip_record(_TOO_DEEP, number)


def array_records(file: TextFile) -> Iterator[tuple[int, Record]]:
    chunks = file.chunks()
    buffer = next(chunks)
    position = buffer.index("[") + 1
    line = 1 + buffer.count("\n", 0, position)
    while True:
        start = _BETWEEN_ITEMS.match(buffer, position).end()  # type: ignore[union-attr]
        line, position = line + buffer.count("\n", position, start), start
        if buffer.startswith("]", start):
            if buffer[start + 1 :].strip() or any(map(str.strip, chunks)):
                raise file.error("more text follows the end of the JSON array. Give one array, or JSON Lines.", line)
            return
        try:
            item, end = _DECODER.raw_decode(buffer, start)
        except json.JSONDecodeError as error:
            is_unfinished = error.msg.startswith("Unterminated") or error.pos > len(buffer) - 16
            if not is_unfinished:  # There is no telling where the next record starts.
                line += buffer.count("\n", start, error.pos)
                raise file.error(f"the JSON is damaged ({error.msg}). Mend it.", line) from None
            file.check_record_size(len(buffer) - start, line)
            if not (more := _read_at_least(chunks, len(buffer) - start)):
                file.cut_off("the JSON array is cut off", line)
                return
            buffer, position = buffer[start:] + more, 0
        except (ValueError, RecursionError):
            raise file.error(f"{_TOO_DEEP}. Mend it.", line) from None
        else:
            yield from _as_record(file, item, line)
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


def _as_record(file: TextFile, item: object, line: int) -> Iterator[tuple[int, Record]]:
    if isinstance(item, str):
        yield line, {"text": item}
    elif isinstance(item, dict) and item:
        yield line, item
    elif item not in ({}, None):
        file.skip_record("this is JSON, but no object with a text field", line)
    elif file.keeps_every_row:
        yield line, {}
