"""Takes the paragraphs out of a Word document with python-docx, as they read once tracked changes are accepted."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from corpus.documents import UnreadableDocument

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_PARAGRAPH, _RUN = f"{_WORD}p", f"{_WORD}r"
_NOT_SHOWN = (
    f"{_WORD}del",
    f"{_WORD}moveFrom",
    f"{_WORD}rt",  # This is a reading aid above Japanese or Chinese text.
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",  # It repeats a text box for old programs.
)


def paragraphs(data: bytes) -> list[str]:
    """Returns the text of the body, with that of its tables and text boxes."""
    with _explaining_damage():
        body = _body(data)
        for element in list(body.iter(*_NOT_SHOWN)):
            element.clear()
        return [" ".join(line.split()) for paragraph in body.iter(_PARAGRAPH) for line in _text(paragraph).splitlines()]


def require_whole(data: bytes) -> None:
    with _explaining_damage():
        _body(data)


def _body(data: bytes) -> Any:
    import docx

    return docx.Document(io.BytesIO(data)).element.body


@contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # The library passes on whatever its ZIP and XML parsers raise.
        cause = "it is a template or has macros" if "is not a Word file" in str(error) else str(error)[:200]
        raise UnreadableDocument(f"the Word document cannot be read ({cause}). Save it again as .docx.") from None


def _text(paragraph: Any) -> str:
    """The library's own `text` leaves out tracked insertions, fields and content controls."""
    runs = (run for run in paragraph.iter(_RUN) if next(run.iterancestors(_PARAGRAPH)) is paragraph)
    return "".join(run.text for run in runs if not _is_hidden(run)).replace("\xad", "")


def _is_hidden(run: Any) -> bool:
    mark = run.find(f"{_WORD}rPr/{_WORD}vanish")
    return mark is not None and bool(mark.val)
