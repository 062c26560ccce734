"""Names the formats that we do not read, so that none is taken for prose, and says what to do with each."""

import re
from collections.abc import Collection

import filetype

from bert_core.errors import UserError
from corpus.readers.files.decoding import WIDE
from corpus.readers.files.text_file import TextFile
from corpus.readers.html import PROLOGUE, may_start_with_tags

_LEAVE_OUT = "Move it out of the corpus, or give a glob such as 'FOLDER/**/*.html'"
_AS_DOCX, _AS_CSV, _AS_PDF = "Save it as .docx", "Save it as CSV", "Save it as PDF"
_AS_RECORDS = "Export its text as JSON Lines, CSV or Parquet"
_TEXT_SIGNATURES = {
    r"version https://(git-lfs|hawser)\.github\.com/spec/": (
        "a Git LFS pointer: the files were not fetched. Run `git lfs pull` in its repository"
    ),
    r"/annex/objects/\w+-s\d+--": "a git-annex pointer: the files were not fetched. Run `git annex get`",
    r"\{\\rtf": f"RTF. {_AS_DOCX}",
    r"%!(PS|\s)": f"PostScript. {_AS_PDF}",
    r"WARC/\d\.\d+\s+WARC-": "a WARC file that an editor has saved anew. Fetch it again",
    r"filedesc://": "a crawl in the old ARC format. Convert it with `warcio recompress`",
    r"\((dp|lp)[01]\r?\n": f"a Python pickle, which is never loaded. {_AS_RECORDS}",
}
_TEXT_SIGNATURE = re.compile(rf"\s*({'|'.join(_TEXT_SIGNATURES)})")
_BINARY_SIGNATURES = {
    rb"\x80[\x02-\x05]": f"a Python pickle, which is never loaded. {_AS_RECORDS}",
    rb"\x89HDF": "HDF5, and not text. Give shards or text, and not both",
    rb"\x93NUMPY": f"a NumPy array. {_AS_RECORDS}",
    rb"Obj\x01": f"Avro. {_AS_RECORDS}",
    rb"ORC": f"ORC. {_AS_RECORDS}",
    rb"FEA1": f"the first version of Feather. {_AS_RECORDS}",
    rb"SQLite format 3\0": f"an SQLite database. {_AS_RECORDS}",
    rb"AT&TFORM": f"DjVu. {_AS_PDF}",
    rb".{60}BOOKMOBI": "a Kindle book. Save it as EPUB",
    rb"\xd0\xcf\x11\xe0": (
        "an old Office file (.doc, .xls, .ppt or .msg), or one with a password. "
        "Save it as .docx, CSV or PDF, with no password"
    ),
}
_MEDIA = {"image": "an image", "audio": "audio", "video": "a video", "font": "a font"}
_ARCHIVES = {"7z": "7z", "rar": "RAR", "cab": "CAB", "Z": "compress (.Z)", "lz": "lzip", "lz4": "LZ4", "lzo": "lzop"}
_PACKAGES = {
    "xl/workbook": f"an Excel workbook (.xlsx). {_AS_CSV}",
    "ppt/presentation": f"a PowerPoint presentation (.pptx). {_AS_PDF}",
    "META-INF/manifest.xml": "an OpenDocument file. Save it as .docx, CSV or PDF",
    "META-INF/rights.xml": "an EPUB with copy protection. Move it out of the corpus",
    "Index/Document.iwa": "a file of Pages, Numbers or Keynote. Export it as .docx, CSV or PDF",
}
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1a]")
_SITE_FILE = re.compile(
    r"(\.(css|[cm]?js|js\.download|map|svgz?|webmanifest|rss)"
    r"|/(robots\.txt|(sitemap[\w-]*|feed|rss|atom)\.xml))(\.gz)?$",
    re.IGNORECASE,
)
_STYLE_OR_SCRIPT = re.compile(r"\.(css|[cm]?js|js\.download)$", re.IGNORECASE)
_MAIL_SUFFIX = re.compile(r"\.(eml|mbox)(\.gz)?$", re.IGNORECASE)
_ENCODED_MAIL = re.compile(r"(From .*\n)?([\w-]+: .*\n([ \t].*\n)*+)*?Content-Transfer-Encoding: base64", re.IGNORECASE)
_ROOT = re.compile(
    rf"{PROLOGUE}(<!doctype[^>]*>)?\s*<([A-Za-z_][\w:.-]*)(\s[^<>]*)?>\s*(<([A-Za-z_][\w:.-]*))?",
    re.IGNORECASE | re.DOTALL,
)
_IN_PROSE = {"a", "b", "br", "code", "em", "font", "i", "s", "span", "strong", "sub", "sup", "u", "unk"}


class NotText(UserError):
    """The file is an image, a stylesheet or the like. It has no text to lose, so an archive counts it and goes on."""


def is_site_file(name: str) -> bool:
    """Recognises the files that a web site has beside its pages, and whose bytes are text."""
    return bool(_SITE_FILE.search(name))


def refuse_by_signature(file: TextFile, start: str) -> None:
    """`start` is the file's beginning as text, which need not be decoded rightly beyond ASCII."""
    if found := _TEXT_SIGNATURE.match(start):
        kind = next(kind for signature, kind in _TEXT_SIGNATURES.items() if re.match(signature, found[1]))
        raise file.error(f"this is {kind}.")


def refuse_binary(file: TextFile) -> None:
    """Some signatures are ordinary letters, such as `BM`, so they count only in a file that also has control bytes."""
    data = file.first_bytes[:8192]
    if not _CONTROL_BYTE.search(data, 0, 64) or (file.options.encoding or "").lower().startswith(WIDE):
        return
    for signature, kind in _BINARY_SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            raise file.error(f"this is {kind}.")
    if not (found := filetype.guess(data)):
        return
    if media := _MEDIA.get("font" if "font" in found.mime else found.mime.partition("/")[0]):
        raise NotText(str(file.error(f"this is {media} ({found.extension.upper()}), and not text. {_LEAVE_OUT}.")))
    if archive := _ARCHIVES.get(found.extension):
        raise file.error(f"this is packed with {archive}. Unpack it, or pack it as ZIP or tar.")
    raise file.error(f"this is a file of the type {found.extension} ({found.mime}), and not text. {_LEAVE_OUT}.")


def refuse_package(file: TextFile, members: Collection[str]) -> None:
    """Refuses a document that is a ZIP archive inside, given the names of its members."""
    for start, kind in _PACKAGES.items():
        if any(name.startswith(start) for name in members):
            raise file.error(f"this is {kind}.")


def refuse_markup(file: TextFile) -> None:
    """Refuses XML, e-mail, stylesheets and scripts. Where that is a guess, the user can have the file read as text."""
    is_declared = file.starts_with(r"<\?xml")
    if may_start_with_tags(file) and not is_declared:
        return
    as_text = "" if is_declared else " To read it as it is, set corpus.text_documents."
    root = _ROOT.match(file.head)
    if _STYLE_OR_SCRIPT.search(file.name) or (root and root[2] == "svg"):
        kind = "an image (SVG)" if root else "a stylesheet or a script"
        raise NotText(str(file.error(f"this is {kind}, and not prose. {_LEAVE_OUT}.{as_text}")))
    if _MAIL_SUFFIX.search(file.name) or _ENCODED_MAIL.match(file.head):
        raise file.error(f"this is e-mail. {_AS_RECORDS}.{as_text}")
    if is_declared or (root and _is_xml(root, file.head)):
        raise file.error(f"this is XML that is not MediaWiki's. {_AS_RECORDS}.{as_text}")


def _is_xml(root: re.Match[str], head: str) -> bool:
    """Prose may start with a tag, but then the tag is never closed, or more prose follows its end."""
    names = [name for name in (root[2], root[5]) if name and name.lower() not in _IN_PROSE]
    closed = (re.search(rf"</{re.escape(name)}\s*>\s*(<|\Z)", head) for name in names)
    return bool(root[1] or "xmlns" in (root[3] or "")) or any(closed)
