"""JSON Lines: one object on each line, with the text in one field."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from corpus.readers.document import Document, Drops, join_paragraphs
from corpus.readers.text_file import TextFile

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def read(file: TextFile, drops: Drops) -> Iterator[Document]:
    name = PurePosixPath(file.name).name
    for number, line in file.lines():
        if not line.strip():
            continue
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply, or a number too long")
            raise file.error(
                f"this is not one JSON object on one line ({reason}). Mend or remove it.", number
            ) from None
        if not isinstance(record, dict):
            raise file.error("this is JSON, but no object with a text field. Mend or remove it.", number)

        fields = {key.strip().lower(): value for key, value in record.items()} | record
        field = file.text_field if file.text_field in fields else file.text_field.lower()
        if record and field not in fields:
            raise file.error(
                f"there is no field {file.text_field!r}, only {', '.join(map(repr, list(record)[:20]))}. "
                "Name the right one with --set corpus.text_field=NAME.",
                number,
            )
        text = fields.get(field)
        if not isinstance(text, str | None):
            raise file.error(f"the field {file.text_field!r} holds no string. Mend or remove the line.", number)
        identifier = f"{name}:{number}" if fields.get("id") is None else str(fields["id"])
        yield Document(_encodable(identifier), join_paragraphs(_encodable(text or "").splitlines()))


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, as in a tweet cut short. UTF-8 cannot."""
    return _LONE_SURROGATE.sub("\ufffd", text)
