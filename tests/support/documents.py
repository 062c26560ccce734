"""Writes small web pages, crawls, PDFs, Word documents, archives and Arrow files."""

import io
import tarfile
import textwrap
import zipfile
import zlib

import docx
import pyarrow as pa
from PIL import Image

from corpus.readers import read_documents
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions


def documents(data, name="file", drops=None, **options):
    """The filters are off unless they are asked for, so that a test sees what the reader gives."""
    options = ReadOptions(**{"filter_junk": False, "filter_language": False} | options).for_file(name)
    return list(read_documents(TextFile(io.BytesIO(data), name, options, drops)))


def read(data, name="file", drops=None, **options):
    return [document.text for document in documents(data, name, drops, **options)]


def page(text, head=""):
    body = "".join(f"<p>{paragraph}</p>\n" for paragraph in text.split("\n"))
    return (
        f"<html>\n<head>{head}<title>A site</title><script>var a = 1;</script></head>\n<body>\n"
        f'<nav><a href="/">Home</a> <a href="/about">About</a></nav>\n<div>{body}</div>\n'
        '<footer><a href="/terms">Terms</a></footer>\n</body>\n</html>\n'
    )


def warc_record(kind, url, content, *headers):
    lines = ["WARC/1.0", f"WARC-Type: {kind}", f"WARC-Target-URI: {url}", *headers, f"Content-Length: {len(content)}"]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + content + b"\r\n\r\n"


def response(url, body, *headers, status="200 OK", content_type="text/html"):
    lines = [f"HTTP/1.1 {status}", f"Content-Type: {content_type}", *headers]
    return warc_record("response", url, "\r\n".join(lines).encode() + b"\r\n\r\n" + body)


def crawl(texts):
    return [response(f"https://example.org/{number}", page(text).encode()) for number, text in enumerate(texts)]


def wet(texts):
    return [
        warc_record("conversion", f"https://example.org/{number}", text.encode(), "Content-Type: text/plain")
        for number, text in enumerate(texts)
    ]


def pdf_of_streams(streams, trailer="", filters="/FlateDecode", rotation=0, encoding="/WinAnsiEncoding"):
    """Each stream draws one page, with 10-point Courier as the font F."""
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(streams)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(streams)}/Kids[{kids}]/MediaBox[0 0 800 800]/Rotate {rotation}>>".encode(),
        f"<</Type/Font/Subtype/Type1/BaseFont/Courier/Encoding{encoding}>>".encode(),
    ]
    for stream in map(zlib.compress, streams):
        objects += [
            b"<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>/Contents %d 0 R>>" % (len(objects) + 2),
            b"<</Length %d/Filter[%s]>>\nstream\n%s\nendstream" % (len(stream), filters.encode(), stream),
        ]
    data, table = b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, content in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    end = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(data)}\n%%EOF\n"
    return data + table + end.encode()


def printed(text, x, y):
    return b"BT /F 10 Tf %d %d Td <%s> Tj ET\n" % (x, y, text.encode("cp1252").hex().encode())


def pdf(text, *, spacing=12, gap=8, indent=0, columns=1, rows=40, head=None, is_turned=False, **options):
    """Sets each line of the text as a paragraph, 50 letters wide and `rows` lines to a column."""
    streams, row, y = [], 0, 0
    for paragraph in text.split("\n"):
        for number, line in enumerate(textwrap.wrap(paragraph, 50, initial_indent=" " * indent)):
            column = row // rows % columns
            if not row % (rows * columns):
                streams.append(b"0 1 -1 0 800 0 cm\n" if is_turned else b"")
                streams[-1] += printed(head, 50, 780) + printed(f"Page {len(streams)}", 300, 10) if head else b""
            y = 740 if not row % rows else y - spacing - (0 if number else gap)
            streams[-1] += printed(line.strip(), 50 + 350 * column + (0 if number else 6 * indent), y)
            row += 1
    return pdf_of_streams(streams, rotation=90 if is_turned else 0, **options)


def word(text, change=lambda document: None):
    document = docx.Document()
    for paragraph in text.split("\n"):
        document.add_paragraph(paragraph)
    change(document)
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(members, compression="", tar_format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{compression}", format=tar_format) as archive:
        for name, data in members.items():
            header = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def arrow(columns, writer=pa.ipc.new_stream, compression=None, rows=100):
    table, options = pa.table(columns), pa.ipc.IpcWriteOptions(compression=compression)
    with writer(buffer := io.BytesIO(), table.schema, options=options) as sink:
        sink.write_table(table, rows)
    return buffer.getvalue()


def image(kind="PNG"):
    Image.new("RGB", (16, 16)).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()
