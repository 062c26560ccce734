"""Reads documents from plain text, Markdown and LDDL's source files."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from corpus.readers.document import MAX_DOCUMENT_CHARACTERS, Document, join_paragraphs
from corpus.readers.files.text_file import TextFile
from corpus.readers.unescape import unescape

SMALL_FILE_CHARACTERS = 100_000
SMALL_FILE_BYTES = 4 * SMALL_FILE_CHARACTERS
_LDDL_ID = re.compile(r"[A-Za-z][\w.]*(-[\w.]+)+(?= \S)")
_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?。！？।؟][\"'”’)」]?$")


def document_unit(file: TextFile) -> Literal["file", "blocks", "lines"]:
    """Decides whether a document is the whole file, a block between blank lines, or a line."""
    if file.options.text_documents:
        return file.options.text_documents
    blocks = [block.strip().split("\n") for block in re.split(r"\n\s*\n", file.head.strip())]
    if file.options.among_many and len(file.head) < SMALL_FILE_CHARACTERS and not _is_sentence_per_line(blocks):
        return "file"
    # One stray blank line does not make two documents of thousands of lines.
    return "blocks" if len(blocks) > 1 and sum(map(len, blocks)) / len(blocks) < 1000 else "lines"


def read(file: TextFile) -> Iterator[Document]:
    unit = document_unit(file)
    lines: list[str] = []
    first = characters = 0
    for number, line in file.lines():
        if line := line.strip():
            first = first if lines else number
            lines.append(line)
            characters += len(line)
        if lines and (unit == "lines" or (unit == "blocks" and not line) or characters > MAX_DOCUMENT_CHARACTERS):
            yield Document("\n".join(lines), first)
            lines, characters = [], 0
    if lines:
        yield Document("\n".join(lines), first)


def is_lddl_source(file: TextFile) -> bool:
    """Tells whether each line holds an id, a space and a whole document, as in LDDL's source files."""
    lines = [line for line in map(str.strip, file.head.split("\n")[:50]) if line]
    if len(lines) > 1 and len(file.head) > SMALL_FILE_CHARACTERS:
        lines.pop()  # The last line may be cut short.
    ids = [match[0] for line in lines if (match := _LDDL_ID.match(line))]
    if not lines or len(ids) < len(lines) or file.options.text_documents:
        return False
    from_wikipedia = all(re.fullmatch(r"wiki-\d+", identifier) for identifier in ids)
    return from_wikipedia or (len(set(ids)) == len(ids) > 2 and min(map(len, lines)) > 200)


def read_lddl_source(file: TextFile) -> Iterator[Document]:
    for number, line in file.lines():
        if line.strip():
            identifier, *text = line.split(maxsplit=1)
            yield Document(join_paragraphs(text), number, identifier)


def read_markdown(file: TextFile) -> Iterator[Document]:
    """Yields the rendered text of a Markdown file as one document."""
    from markdown_it import MarkdownIt  # It is slow to import.

    source = ""
    for chunk in file.chunks():
        source += chunk
        file.check_record_size(len(source), 1)
    source = re.sub(r"\A\s*---\n(?=[\w-]+:).*?\n---\n", "", source, count=1, flags=re.DOTALL)  # Drop front matter.
    paragraphs = []
    for block in MarkdownIt("commonmark").enable("table").parse(source):
        if block.type == "inline":
            paragraphs.append("".join(map(_shown, block.children or [])))
        elif block.type == "html_block":
            if not re.match(r"\s*<(!--|script|style)", block.content, re.IGNORECASE):
                paragraphs += unescape(re.sub(r"<[^<>]*>", "", _BREAK.sub(" ", block.content))).split("\n")
        else:
            paragraphs += block.content.split("\n")
    yield Document(join_paragraphs(paragraphs), 1)


def _shown(span: Any) -> str:
    if span.type.endswith("break") or (span.type == "html_inline" and _BREAK.match(span.content)):
        return " "
    return "" if span.type in ("html_inline", "image") else str(span.content)


def _is_sentence_per_line(blocks: list[list[str]]) -> bool:
    """Recognises the original BERT's input: several documents, each of several lines that end as sentences do."""
    lines = [line.strip() for block in blocks for line in block]
    sentences = sum(len(line) < 400 and bool(_SENTENCE_END.search(line)) for line in lines)
    return len(blocks) > 1 and len(lines) >= 2 * len(blocks) and sentences >= 0.9 * len(lines)
