"""Reads a crawl: the pages that a WARC file's responses hold, or the text that a WET file has taken from them."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from bert_core.errors import Problems, UserError
from corpus.readers import html, pdf
from corpus.readers.document import Document, join_paragraphs
from corpus.readers.files.byte_streams import ChunkReader
from corpus.readers.files.compression import CHUNK_BYTES, MAX_EXPANSION
from corpus.readers.files.decoding import BAD_BYTES
from corpus.readers.files.text_file import TextFile
from corpus.readers.format import Format
from corpus.readers.other_formats import is_site_file
from corpus.readers.parsing import require_parsers

MAX_BODY_BYTES, BODY_EXPANSION_FREE_BYTES = 64 << 20, 4 << 20
NO_PAGE, FAILED = "records: a crawl's request or metadata", "records: an HTTP error or redirect"
NOT_TEXT = "records: no text, such as an image or a script"
REVISIT, CUT_SHORT = "records: a page that was crawled before", "records: cut short by the crawler"
UNREADABLE = "records: a page that cannot be read"
_HTML, _PDF, _TEXT = "HTML", "PDF", "text"
_KINDS = {"text/html": _HTML, "application/xhtml+xml": _HTML, "application/pdf": _PDF, "text/plain": _TEXT}
_CHARSET = re.compile(r"""charset=["']?([\w-]+)""", re.IGNORECASE)
logging.getLogger("warcio").setLevel(logging.ERROR)  # It would warn of every URL with a space in it.


class _Page(NamedTuple):
    number: int
    url: str
    kind: str
    charset: str | None
    body: bytes
    headers: Any
    """These are the HTTP headers. A record that is no response has none."""


class _Lines(io.BufferedReader):
    """Cuts endless lines short, since warcio reads a header's line with no limit."""

    def readline(self, size: int | None = -1) -> bytes:
        return super().readline(1 << 16 if size is None or size < 0 else min(size, 1 << 16))


def is_warc(start: bytes) -> bool:
    return bool(re.match(rb"\s*WARC/\d\.\d+\r?\n[\w-]+:", start))


def read(file: TextFile) -> Iterator[Document]:
    options = file.options.model_copy(update={"keep_truncated": False})
    for page in _pages(file):
        try:
            texts = list(_texts(page, TextFile(io.BytesIO(_decoded_body(page)), page.url, options, file.drops)))
        except UserError as error:  # The web is full of broken pages, and the user cannot mend them.
            file.drops.add(UNREADABLE, str(error))
            continue
        yield from (Document(text, page.number, page.url, None if text else page.url) for text in texts)


def _skim(file: TextFile, problems: Problems) -> Iterator[int]:
    return (len(page.body) for page in _pages(file))


def _texts(page: _Page, body: TextFile) -> Iterator[str]:
    if page.kind == _TEXT:
        text = join_paragraphs("".join(body.chunks()).splitlines())
        if body.met_bad_bytes:
            raise body.error(f"{BAD_BYTES}.")
        yield text
    else:
        yield from (each.text for each in (html.read(body, page.charset) if page.kind == _HTML else pdf.read(body)))


def _pages(file: TextFile) -> Iterator[_Page]:
    """Yields the records that may hold text, and counts the others."""
    for number, record, content in _records(file):
        url = record.rec_headers.get_header("WARC-Target-URI") or ""
        kind = (record.rec_type or "").lower()
        if kind not in ("response", "conversion", "resource") or not re.match("https?:|file:|$", url, re.IGNORECASE):
            file.drops.add(REVISIT if kind == "revisit" else NO_PAGE, url)
            continue
        if content is None:
            file.drops.add(UNREADABLE, f"{url}: it has over {MAX_BODY_BYTES >> 20} MiB.")
            continue
        headers, body = _split_response(content) if kind == "response" else (None, content)
        content_type = (headers.get_header("Content-Type") if headers else record.content_type) or ""
        default = "text/plain" if kind == "conversion" else "text/html" if b"<html" in body[:2000].lower() else ""
        page_kind = _KINDS.get(content_type.partition(";")[0].strip().lower() or default)
        page_kind = _PDF if body.startswith(b"%PDF-") else page_kind  # Many servers give a download no type.
        if headers and headers.get_statuscode() not in ("200", "203"):
            file.drops.add(FAILED, f"{url}: {headers.statusline}")
        elif not page_kind or (is_site_file(url.partition("?")[0]) and page_kind != _HTML):
            file.drops.add(NOT_TEXT, f"{url}: {content_type}")
        elif page_kind == _PDF and record.rec_headers.get_header("WARC-Truncated"):
            file.drops.add(CUT_SHORT, url)
        else:
            if page_kind != _TEXT:
                require_parsers(file, f"a crawl's {page_kind}")
            charset = _CHARSET.search(content_type)
            yield _Page(number, url, page_kind, charset and charset[1], body, headers)


def _records(file: TextFile) -> Iterator[tuple[int, Any, bytes | None]]:
    """Yields each record's number, headers and content, which is None if it is too large.

    warcio's own loop is not used, because it takes a cut-off or damaged record for a whole one.
    """
    from warcio.exceptions import ArchiveLoadFailed
    from warcio.recordloader import ArcWarcRecordLoader

    stream, loader = _Lines(ChunkReader(file.byte_chunks())), ArcWarcRecordLoader()
    for number in count(1):
        if not (line := next(filter(bytes.strip, iter(stream.readline, b"")), b"")):
            return
        record = None
        with suppress(ArchiveLoadFailed):
            record = loader.parse_record_stream(stream, line, "warc", no_record_parse=True)
        if record is None or not (record.rec_headers.get_header("Content-Length") or "").isdecimal():
            if stream.peek(1):
                raise file.error(
                    f"the WARC is damaged at record {number:,}, or its line ends were changed. Fetch it again."
                )
        else:
            content = record.raw_stream.read() if record.length <= MAX_BODY_BYTES else None
            while record.raw_stream.read(CHUNK_BYTES):
                pass
            if record.raw_stream.tell() == record.length:
                yield number, record, content
                continue
        file.cut_off(f"the WARC is cut off in record {number:,}")
        return


def _split_response(content: bytes) -> tuple[Any, bytes]:
    from warcio.statusandheaders import StatusAndHeadersParser

    stream = io.BytesIO(content or b"\n")
    return StatusAndHeadersParser([], verify=False).parse(stream), stream.read()


def _decoded_body(page: _Page) -> bytes:
    """Undoes chunking and compression. Some crawlers have done so already, and have left the headers as they were."""
    body = page.body
    if page.headers and "chunked" in (page.headers.get_header("Transfer-Encoding") or "").lower():
        from warcio.bufferedreaders import ChunkedDataReader

        body = ChunkedDataReader(io.BytesIO(body)).read()
    if page.headers and (coding := page.headers.get_header("Content-Encoding")):
        import urllib3  # It is slow to import. Unlike warcio, it decompresses no more than it is asked for.

        limit = min(MAX_BODY_BYTES, max(BODY_EXPANSION_FREE_BYTES, MAX_EXPANSION * len(body)))
        with suppress(urllib3.exceptions.DecodeError):
            response = urllib3.HTTPResponse(io.BytesIO(body), {"Content-Encoding": coding}, preload_content=False)
            body = response.read(limit + 1)
            if len(body) > limit:
                raise UserError(f"{page.url}: it expands over {MAX_EXPANSION} times, which real text does not.")
    return body


WARC = Format("WARC or WET", read, is_web=True, skim=_skim)
