"""Reads the small files that a user gives, such as vocabularies, word lists and configs, in one piece."""

import json
from pathlib import Path
from typing import Any

from bert_core.errors import UserError
from corpus.readers.files.text_file import TextFile

MAX_BYTES = 200 << 20


def read_text(file: Path) -> str:
    if not file.is_file():
        raise UserError(f"There is no file {file}. Check the path.")
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is over {MAX_BYTES >> 20} MiB, too large for a word list or a config.")
    with file.open("rb") as stream:
        text = TextFile(stream, str(file))
        content = "".join(text.chunks())
    if text.met_bad_bytes:
        raise UserError(f"{file} has bytes that are no characters. Save it as UTF-8.")
    return content


def read_json_object(file: Path) -> dict[str, Any]:
    try:
        values = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is no JSON object: {error}. Mend it.") from None
    if not isinstance(values, dict):
        raise UserError(f"{file} is no JSON object. Mend it.")
    return values
