"""Reads a web page, saved as HTML, XHTML or MHTML, as one document with its main text."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import accumulate

from bert_core.errors import Problems
from corpus.documents import html_text
from corpus.filters.drops import Drops
from corpus.readers.document import Document, join_paragraphs
from corpus.readers.files.byte_streams import all_bytes
from corpus.readers.files.decoding import BAD_BYTES, UNDECODED
from corpus.readers.files.text_file import TextFile
from corpus.readers.format import Format
from corpus.readers.options import ReadOptions
from corpus.readers.parsing import parse, require_parsers

MAX_BYTES, MAX_DEPTH = 64 << 20, 2000
OUTSIDE_MAIN_TEXT = "lines: outside a page's main text"
PROLOGUE = r"(?:\s|<\?[^>]*>|<!--.*?-->)*+"
"""White space, declarations and comments may stand before the first tag."""
_FLAGS = re.IGNORECASE | re.DOTALL
_PAGE = re.compile(rf"{PROLOGUE}<(!doctype\s+html|html)[\s>/]", _FLAGS)
_HEADLESS_PAGE = re.compile(rf"{PROLOGUE}<(head|body|meta|link|script|style)[\s>/]", _FLAGS)
_MARKUP = re.compile(r"</[a-z]|<br\b|<[a-z]\w*+\s++[\w-]++=|\S\s*+<p>", _FLAGS)
"""Prose may begin with a tag that it speaks of. A closing tag, an attribute, a break or a later paragraph is markup."""
_BLOCKS = "article|blockquote|center|div|dl|footer|form|h[1-6]|header|main|nav|ol|p|pre|section|table|ul"
_FRAGMENT = re.compile(rf"(?:\s|<!--.*?-->)*+(<title>[^<]*</title>\s*)?<({_BLOCKS})[\s>]", _FLAGS)
_MHTML = re.compile(r"(?=From: .?Saved by|MIME-Version:)(.+\n)*?Content-Type: multipart/related", re.IGNORECASE)
_CHARSET = re.compile(rb"""<(?:meta\s[^>]*?charset|\?xml\s[^>]*?encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_CONTAINER = re.compile(r"<(/?)(?:article|blockquote|div|dl|ol|section|table|ul)[\s>]", re.IGNORECASE)
_SUPERSETS = {"gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949", "big5": "big5hkscs", "iso8859-11": "cp874"}
"""Browsers read a page that declares one of these encodings in a larger one."""
_NAMED_AS_DATA = re.compile(
    r"\.(arrow|csv|docx|jsonl?|parquet|pdf|tar|tgz|tsv|warc|wet|zip|xml(?=\.))(\.(gz|bz2|xz|zst))?$", re.IGNORECASE
)


def find_page(file: TextFile, start: str, *, is_decoded: bool) -> Format | None:
    """Recognises a whole page by its `start`. Once a file `is_decoded`, its declared encoding comes too late."""
    if _MHTML.match(start.lstrip().replace("\r\n", "\n")):
        return Format("MHTML", partial(_read_mhtml, is_decoded=is_decoded), is_web=True)
    is_headless = _HEADLESS_PAGE.match(start) and not may_start_with_tags(file)
    if not (_PAGE.match(start) or (is_headless and (_is_named_html(file) or _MARKUP.search(start)))):
        return None
    if _NAMED_AS_DATA.search(file.name):
        raise file.error("despite its name this is an HTML page, perhaps an error or a login. Fetch the file again.")
    return _format(is_decoded=is_decoded)


def find_fragment(file: TextFile) -> Format | None:
    """Recognises HTML that has no `<html>` around it. Prose with a tag in it is none, unless it is named so."""
    has_markup = bool(_MARKUP.search(file.head))
    if _is_named_html(file):
        is_html = has_markup or "<p>" in file.head.lower() or bool(_FRAGMENT.match(file.head))
    else:
        is_html = has_markup and bool(_FRAGMENT.match(file.head)) and not may_start_with_tags(file)
    return _format(is_decoded=True) if is_html else None


def _is_named_html(file: TextFile) -> bool:
    return file.options.suffix in ("htm", "html", "xhtml")


def may_start_with_tags(file: TextFile) -> bool:
    """Tells whether the user has said that the file is text or rows, in which a first tag then proves nothing."""
    return bool(file.options.text_documents or file.options.suffix in ("csv", "tsv") or file.keeps_every_row)


def _format(*, is_decoded: bool) -> Format:
    def skim(file: TextFile, problems: Problems) -> Iterator[int]:
        yield len(_source(file if is_decoded else _as_declared(file, None)))

    def read_decoded(file: TextFile) -> Iterator[Document]:
        return _read_text(file, file.drops)

    return Format("HTML", read_decoded if is_decoded else read, is_web=True, skim=skim)


def read(file: TextFile, charset: str | None = None) -> Iterator[Document]:
    """`charset` is what the server, or the file around the page, has declared."""
    return _read_text(_as_declared(file, charset), file.drops)


def _read_text(file: TextFile, drops: Drops) -> Iterator[Document]:
    paragraphs, left_out = parse(file, html_text.main_text, _source(file))
    text = join_paragraphs(paragraphs)
    if file.met_bad_bytes and "\ufffd" in text:
        raise file.error(f"{BAD_BYTES}. Save it as UTF-8, or name its encoding with corpus.encoding.")
    if left_out:
        drops.add_text(OUTSIDE_MAIN_TEXT, "\n".join(left_out), file.name, len(left_out))
    yield Document(text, 1, title=None if text else file.name)


def _source(file: TextFile) -> str:
    require_parsers(file, "HTML")
    source = _all_text(file)
    if max(accumulate(-1 if closes else 1 for closes in _CONTAINER.findall(source)), default=0) > MAX_DEPTH:
        raise file.error(f"its elements are nested over {MAX_DEPTH:,} deep. Move it out of the corpus.")
    return UNDECODED.sub("\ufffd", source) if file.met_bad_bytes else source


def _all_text(file: TextFile) -> str:
    chunks, characters = [], 0
    for chunk in file.chunks():
        if (characters := characters + len(chunk)) > MAX_BYTES:
            raise file.error(
                f"a web page may have {MAX_BYTES >> 20} MiB at most. Split it, or move it out of the corpus."
            )
        chunks.append(chunk)
    return "".join(chunks)


def _as_declared(file: TextFile, charset: str | None) -> TextFile:
    """Opens the page in the encoding that it declares. Unicode is recognised anyway, even in a page saved anew."""
    require_parsers(file, "HTML")
    from resiliparse.parse.encoding import map_encoding_to_html5

    if not charset and (declaration := _CHARSET.search(file.first_bytes, 0, 8192)):
        charset = declaration[1].decode()
    name = charset and charset.isprintable() and map_encoding_to_html5(charset, fallback_utf8=False)
    if not name or name.startswith("utf") or file.options.encoding:
        return file
    data = all_bytes(file, MAX_BYTES, "a web page")
    return TextFile(io.BytesIO(data), file.name, ReadOptions(encoding=_SUPERSETS.get(name, name)))


def _read_mhtml(file: TextFile, *, is_decoded: bool) -> Iterator[Document]:
    """Reads the first page, since any others are its frames."""
    import email  # Few files need it.

    data = _all_text(file).encode(errors="replace") if is_decoded else all_bytes(file, MAX_BYTES, "a web page")
    try:
        message = email.message_from_bytes(data.removeprefix(codecs.BOM_UTF8).lstrip())
        page = next((part for part in message.walk() if part.get_content_type() == "text/html"), None)
    except RecursionError:
        page = None
    if page is None or not isinstance(source := page.get_payload(decode=True), bytes):
        raise file.error("the MHTML holds no web page. Save the page again, as HTML.")
    if any(isinstance(defect, email.errors.CloseBoundaryNotFoundDefect) for defect in message.defects):
        file.cut_off("the MHTML is cut off")
    return read(TextFile(io.BytesIO(source), file.name, file.options, file.drops), page.get_content_charset())
