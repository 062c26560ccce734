import gzip
import io
import pickle
import random
import sqlite3
import wave
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from bert_core.errors import UserError
from corpus.filters.drops import CUT_OFF, Drops
from corpus.readers import parsing, read_records
from corpus.readers.files.text_file import TextFile
from corpus.readers.pdf import RUNNING_HEADS, SCANNED_PAGES
from tests.support import texts
from tests.support.documents import (
    arrow,
    crawl,
    image,
    page,
    pdf,
    pdf_of_streams,
    printed,
    read,
    tarred,
    wet,
    word,
    zipped,
)

DRAW = random.Random(0)
TEXT = "\n".join(" ".join(texts.sentence(DRAW) for _ in range(4)) + " Café €5." for _ in range(12))
ROWS = texts.documents(250)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"gap": 0, "indent": 4},
        {"spacing": 24, "gap": 0, "indent": 4, "rows": 29},
        {"columns": 2, "rows": 23},
        {"is_turned": True},
    ],
    ids=str,
)
def test_a_pdf_gives_its_paragraphs_and_not_its_lines(layout):
    assert read(pdf(TEXT, **layout)) == [TEXT]


def test_running_heads_are_removed_and_counted():
    assert read(pdf(TEXT, head="The annual report", rows=23), drops=(drops := Drops())) == [TEXT]
    assert drops.examples[RUNNING_HEADS] == ["The annual report", "Page 1", "The annual report"]


def test_a_hyphen_at_the_end_of_a_line_stays_only_if_it_belongs_to_the_word():
    lines = [
        "The well-known farmer came to the mar-",
        "ket of the town, which is also well-",
        "known as a market for all its bread.",
    ]
    data = pdf_of_streams([b"".join(printed(line, 50, 700 - 12 * row) for row, line in enumerate(lines))])
    assert read(data) == [
        "The well-known farmer came to the market of the town, which is also well-known as a market for all its bread."
    ]


@pytest.mark.parametrize(
    ("glyph", "letters", "is_doubtful"), [("fi", "fi", False), ("uni2F00", "一", False), ("uniFE91", "ب", True)]
)
def test_a_printed_form_becomes_its_letters_and_arabic_gets_a_notice(glyph, letters, is_doubtful):
    data = pdf_of_streams([printed("A" * 30, 50, 700)], encoding=f"<</Differences[65/{glyph}]>>")
    assert read(data, drops=(drops := Drops())) == [letters * 30]
    assert bool(drops.guesses) == is_doubtful


def test_a_scanned_pdf_is_counted_as_having_no_text():
    scan = b"800 0 0 800 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI"
    assert read(image("PDF"), "scan.pdf", drops := Drops()) == []
    assert drops.examples == {SCANNED_PAGES: ["scan.pdf"], "documents: no text": ["scan.pdf"]}
    assert read(pdf_of_streams([scan, printed("One page.", 50, 700), scan]), drops=(drops := Drops())) == ["One page."]
    assert drops.counts == {SCANNED_PAGES: 2}


def test_word_gives_its_text_with_changes_accepted():
    def change(document):
        document.sections[0].header.paragraphs[0].text = "A running head"
        document.add_table(1, 1).cell(0, 0).text = "In a table."
        last = document.add_paragraph("It is ")
        last.add_run("secret ").font.hidden = True
        last._p.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>old</w:delText></w:r></w:del>"))
        last._p.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>new.</w:t><w:br/><w:t>End.</w:t></w:r></w:ins>"))

    assert read(word("First.\n\nSecond\tone.", change)) == ["First.\nSecond one.\nIn a table.\nIt is new.\nEnd."]


def repacked(data, **changes):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in sorted(archive.namelist(), reverse=True)}
    return zipped({"extra.xml": b"<a/>"} | members | changes)


@pytest.mark.parametrize(
    "data",
    [gzip.compress(pdf(TEXT)), b"Content-Type: x\r\n\r\n" + pdf(TEXT), gzip.compress(word(TEXT)), repacked(word(TEXT))],
    ids=["pdf.gz", "pdf after other bytes", "docx.gz", "docx in another order"],
)
def test_a_document_is_the_same_however_it_was_packed(data):
    assert read(data) == [TEXT]


def test_an_epub_gives_its_chapters_in_order():
    members = {"mimetype": b"application/epub+zip", "META-INF/container.xml": b"<container/>", "a.opf": b"<package/>"}
    chapters = {"c9.xhtml": page(ROWS[0]), "c10.xhtml": page(ROWS[1])}
    assert read(zipped(members | chapters, zipfile.ZIP_STORED)) == ROWS[:2]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_arrow_gives_documents_and_records(writer, compression, pack):
    data = pack(arrow({"Label": pa.array(range(250)).dictionary_encode(), "text": ROWS}, writer, compression))
    assert read(data) == ROWS
    assert list(read_records(TextFile(io.BytesIO(data), "file")))[-1] == (250, {"label": 249, "text": ROWS[-1]})


def test_the_whole_batches_of_a_cut_arrow_stream_are_kept_on_request():
    assert read(arrow({"text": ROWS})[:-99], drops=(drops := Drops()), keep_truncated=True) == ROWS[:200]
    assert drops.counts == {CUT_OFF: 1}


def sound():
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
    return buffer.getvalue()


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table a (text)")
    return connection.serialize()


def array():
    np.save(buffer := io.BytesIO(), np.zeros(3))
    return buffer.getvalue()


ENCRYPTION = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>/ID[<01><01>]"
REPEATED = pa.DictionaryArray.from_arrays(pa.array([0] * 20_000), ["a " * 50_000])
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pdf(TEXT, trailer=ENCRYPTION), "the PDF is encrypted"),
        (pdf(TEXT)[:-200], "the PDF is cut off"),
        (b"%PDF-1.4\nnothing\n%%EOF", "the PDF is damaged"),
        (word(TEXT)[:-200], "the Word document is damaged, cut off"),
        (repacked(word(TEXT), **{"word/document.xml": b"<w:document"}), "the Word document cannot be read"),
        (arrow({"text": ROWS})[:-99], "Arrow file is cut off"),
        (arrow({"text": ROWS}, pa.ipc.new_file)[:-99], "Arrow file is damaged or cut off"),
        (arrow({"text": REPEATED}, rows=None), "expands over 200 times"),
        (arrow({"text": pa.nulls(10**9)}, rows=None), "expands over 200 times"),
        (LFS.encode(), "the files were not fetched. Run `git lfs pull`"),
        (LFS.replace("\n", "\r\n").encode("utf-16"), "Git LFS pointer"),
        (rb"{\rtf1\ansi Some text.\par}", "this is RTF"),
        (b"%!PS-Adobe-3.0\n(Text) show", "this is PostScript"),
        (b'<?xml version="1.0"?>\n<a>Text.</a>', "XML that is not MediaWiki's"),
        (b'<!-- export -->\n<articles>\n<item id="1">Salt & pepper.</item>\n', "XML that is not MediaWiki's"),
        ("<REVIEW>Fine.</REVIEW>\n<REVIEW>Bad.</REVIEW>".encode("utf-16"), "XML that is not MediaWiki's"),
        (b'<rows><row text="One."/><row text="Two."/></rows>', "XML that is not MediaWiki's"),
        (b'<svg width="1"><text>A</text></svg>', r"an image \(SVG\)"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), r"an old Office file \(.doc"),
        (zipped({"[Content_Types].xml": b"", "xl/workbook.xml": b""}), "an Excel workbook"),
        (zipped({"a": b"", "ppt/presentation.xml": b""}), "a PowerPoint presentation"),
        (zipped({"mimetype": b"", "META-INF/manifest.xml": b""}), "an OpenDocument file"),
        *[(image(kind), rf"an image \({kind[:2]}") for kind in ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "ICO")],
        (sound(), r"audio \(WAV\)"),
        (database(), "an SQLite database"),
        (array(), "a NumPy array"),
        *[(pickle.dumps(ROWS[:9], protocol), "a Python pickle") for protocol in (0, 2, 5)],
        (b"7z\xbc\xaf\x27\x1c\0\x04" + bytes(24), "packed with 7z"),
        (b"Rar!\x1a\x07\x01\0" + bytes(24), "packed with RAR"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_read_is_named_with_its_cause(data, message):
    with pytest.raises(UserError, match=f"^file: .*{message}"):
        read(data)


@pytest.mark.parametrize(
    "line",
    [
        "<unk> came to the <unk> market",
        "<s> The market opened . </s>",
        "<b>Bread</b> was sold.",
        "<name>Ada</name> opened the market.",
        "<Laughter> It was a joke.",
        "Write <html> first.",
        "BMW sells cars.",
        "MZ is a maker of motorcycles.",
        "ID3 tags name a song.",
        "ORC files hold tables.",
        "WARC/1.0 is a standard.",
    ],
)
def test_prose_that_starts_like_a_format_stays_prose(line):
    for encoding in ("utf-8", "utf-16", "utf-16-le"):
        assert read(f"{line}\n{line}\n".encode(encoding)) == [line, line]


def test_a_stylesheet_or_undeclared_xml_is_text_only_on_request():
    for name, line in (("site.CSS", "p {color: red}"), ("a.txt", "<review>Fine.</review>")):
        with pytest.raises(UserError, match=r"set corpus\.text_documents"):
            read(line.encode(), name)
        assert read(line.encode(), name, text_documents="lines") == [line]


def test_a_document_that_expands_without_measure_is_refused(monkeypatch):
    monkeypatch.setattr(parsing, "BASE_MEMORY", 100 << 20)
    packer = zlib.compressobj(1)
    spaces = b"".join(packer.compress(b" " * (1 << 20)) for _ in range(150)) + packer.flush()
    with pytest.raises(UserError, match=r"^file: reading it crashes or needs over 100 MiB"):
        read(pdf_of_streams([spaces], filters="/FlateDecode/FlateDecode"))
    assert read(pdf(TEXT)) == [TEXT]
    with pytest.raises(UserError, match="expands over 200 times"):
        read(repacked(word(TEXT), **{"word/document.xml": b" " * (65 << 20)}))
    with pytest.raises(UserError, match="expands over 200 times"):
        read(arrow({"text": ["a" * (65 << 20)]}, compression="zstd"))


def test_a_page_that_would_take_minutes_is_refused(monkeypatch):
    monkeypatch.setattr(parsing, "BASE_SECONDS", 0.3)
    monkeypatch.setattr(parsing, "SECONDS_PER_MIB", 0)
    with pytest.raises(UserError, match=r"^file: reading it takes over"):
        read(("<p " + " ".join(f"a{number}=1" for number in range(200_000)) + ">Text.").encode())


SHORT = "\n".join(ROWS[:2])
MEMBERS = {"a.txt": SHORT.encode(), "b/c.html": page(SHORT).encode()}
WHOLE_FILES = {
    "html": page(SHORT, "<meta charset=latin1>").encode(),
    "warc": b"".join(crawl(ROWS[:2]) + wet(ROWS[:2])),
    "pdf": pdf(SHORT),
    "docx": word(SHORT),
    "zip": zipped(MEMBERS),
    "zip with lzma": zipped(MEMBERS, zipfile.ZIP_LZMA),
    "zip with bzip2": zipped(MEMBERS, zipfile.ZIP_BZIP2),
    "tar": tarred({f"é{name}": data for name, data in MEMBERS.items()})[:7000],
    "arrow": arrow({"id": [1, 2], "text": ROWS[:2]}),
    "feather": arrow({"id": [1, 2], "text": pa.array(ROWS[:2]).dictionary_encode()}, pa.ipc.new_file, "lz4"),
}


def damaged(data, seed):
    draw, data = random.Random(seed), bytearray(data)
    for _ in range(draw.randint(1, 3)):
        start = draw.choice(
            [draw.randrange(len(data) + 1), draw.randrange(300), max(0, len(data) - draw.randrange(300))]
        )
        junk = draw.choice([draw.randbytes(1), b"\xff" * 4, bytes(4), b"-9"])
        data[start : start + draw.choice([len(junk)] * 6 + [0, 10**6])] = junk
    return bytes(data)


@pytest.mark.parametrize("kind", WHOLE_FILES)
def test_a_damaged_file_gives_text_that_can_be_stored_or_a_message(kind):
    for seed in range(40 if kind == "docx" else 150):
        with suppress(UserError):
            found = read(damaged(WHOLE_FILES[kind], seed), keep_truncated=seed % 2)
            assert all(text.encode() and "\n\n" not in text for text in found)


@pytest.mark.parametrize("kind", sorted(set(WHOLE_FILES) - {"html"}))
def test_a_file_that_is_cut_off_is_refused(kind):
    for share in (0.2, 0.45, 0.7):
        with pytest.raises(UserError, match="cut off"):
            read(WHOLE_FILES[kind][: int(share * len(WHOLE_FILES[kind]))])
