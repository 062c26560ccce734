"""Writes Markdown in which file names and corpus text stay plain text."""

import re
from collections.abc import Iterable, Sequence

MAX_ROWS = 40


def escape(text: str) -> str:
    """Returns the text on one line, in a form that makes no links, pictures, HTML or new table cells."""
    return re.sub(
        r"[\\`*\[\]<>|&~!#@$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.",
        lambda match: f"&#{ord(match[0])};",
        " ".join(text.split()),
    )


def table(header: list[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns a table of the first `MAX_ROWS` rows, with every cell escaped."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else escape(str(cell)) for cell in row] for row in rows]
    if len(cells) > MAX_ROWS:
        cells[MAX_ROWS:] = [[f"and {len(cells) - MAX_ROWS:,} more", *[""] * (len(header) - 1)]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [map(escape, header), ["---"] * len(header), *cells])
