import codecs
import gzip
import os
import quopri
import re
import zlib
from pathlib import Path

import brotli
import pytest

from bert_core.errors import UserError
from corpus.filters.drops import CUT_OFF, Drops
from corpus.readers import warc
from corpus.readers.html import OUTSIDE_MAIN_TEXT
from tests.support import texts
from tests.support.documents import crawl, documents, image, page, pdf, read, response, warc_record, wet

TEXT = "Le café de la rivière a ouvert très tôt, et les élèves sont arrivés à pied.\nIt costs €5, “all in”."
PAGE = page(TEXT)
FRAGMENT = "".join(f"<p>{paragraph}</p>\n" for paragraph in TEXT.split("\n"))
MHTML = (
    'From: <Saved by Blink>\nMIME-Version: 1.0\nContent-Type: multipart/related;\n\ttype="text/html";\n\tboundary=B\n\n'
    "--B\nContent-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\n"
    f"{quopri.encodestring(PAGE.encode()).decode()}\n--B\nContent-Type: text/css\n\np {{color: red}}\n--B--\n"
)
WRITTEN_AS = {
    "no doctype": PAGE,
    "doctype": f"<!DOCTYPE html>\n{PAGE}",
    "saved by a browser": f"<!-- saved from url=(0019)https://example.org -->\n{PAGE}",
    "capitals": re.sub(r"</?\w+", lambda tag: tag[0].upper(), PAGE),
    "xhtml": '<?xml version="1.0" encoding="UTF-8"?>\n' + page(TEXT, '<script src="a.js"/>'),
    "declared as UTF-8": page(TEXT, '<meta charset="utf-8">'),
    "declared as Latin-1": page(TEXT, '<meta http-equiv="Content-Type" content="text/html; charset=ISO-8859-1">'),
    "entities": page(TEXT.replace("é", "&eacute;").replace(" et ", "\r\n  <b>e</b>t&nbsp;").replace("\r\n", "\r")),
    "fragment": FRAGMENT,
    "mhtml": MHTML,
}
SAVED_AS = {
    "clean": str.encode,
    "bom-crlf": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("written_as", WRITTEN_AS)
def test_a_page_gives_its_main_text_however_it_was_saved(written_as, saved_as):
    for name in ("page", "PAGE.HTM"):
        assert read(SAVED_AS[saved_as](WRITTEN_AS[written_as]), name) == [TEXT]


@pytest.mark.parametrize(
    ("text", "label", "encoding"),
    [("Да.", "windows-1251", "cp1251"), ("Żółw.", "iso-8859-2", "iso8859-2"), ("①東京", "Shift_JIS", "cp932")],
)
def test_a_declared_charset_is_followed_where_the_text_is_too_short_to_tell(text, label, encoding):
    assert read(page(text, f"<meta charset={label}>").encode(encoding), drops=(drops := Drops())) == [text]
    assert not drops.guesses
    assert read(response("http://a", page(text).encode(encoding), content_type=f"text/html; charset={label}")) == [text]


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("First words.<p>Then more.</p>", "a.html", ["First words.\nThen more."]),
        ("First words.<p>Then more.</p>", "a.txt", ["First words.<p>Then more.</p>"]),
        ("<p>It is fine.</p>,1\n<p>It is not.</p>,0\n", "a.csv", ["<p>It is fine.</p>", "<p>It is not.</p>"]),
        ("No tags.\n\nAt all.", "a.html", ["No tags.", "At all."]),
        (
            '<body><ul><li>The <a href="/">river market</a> opens early on all days.</ul><ul><li><a href="/">Home</a>',
            "a",
            ["The river market opens early on all days."],
        ),
        ("<body><aside>All of the page is here.</aside>", "a", ["All of the page is here."]),
        (
            "<p>On <time>Monday</time> it <b>was</b>&mdash;<b>is</b> <i>\ue001</i> 5<i>€</i>.",
            "a",
            ["On Monday it was—is 5€."],
        ),
        ("<p><ruby>東<rt>とう</rt></ruby>京<p hidden>No", "a", ["東京"]),
    ],
)
def test_what_the_text_of_a_page_is(source, name, expected):
    assert read(source.encode(), name) == expected


def test_pages_are_filtered_unless_the_user_says_otherwise():
    junk = page("buy now " * 200).encode()
    assert (read(junk, filter_junk=None), read(response("http://a", junk), filter_junk=None)) == ([], [])
    assert len(read(junk)) == 1


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (b"<html>" + b"<div>" * 100_000, "a.html", "nested over 2,000 deep"),
        (b"<html>Please sign in</html>", "train.jsonl", "despite its name this is an HTML page"),
        (b"<!DOCTYPE html><html>Not found</html>", "dump.xml.bz2", "despite its name this is an HTML page"),
        (MHTML.encode()[:-40], "a.mhtml", "MHTML is cut off"),
        (PAGE.encode().replace(b"costs", b"co\xffsts"), "a.html", "bytes that are no characters"),
        (b"".join(wet([TEXT] * 2))[:-30], "a.wet", "cut off in record 2.*keep_truncated"),
        (b"".join(wet([TEXT] * 2))[:-150], "a.wet", "cut off in record 2"),
        (b"".join(wet([TEXT] * 2)).replace(b"Length: 1", b"Length: ", 1), "a.wet", "damaged at record 2"),
        (b"".join(wet([TEXT] * 2)).decode().encode("utf-16"), "a.wet", "WARC file that an editor has saved anew"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_page_or_crawl_is_named_with_its_cause(data, name, message):
    with pytest.raises(UserError, match=f"^{name}: .*{message}"):
        read(data, name)


@pytest.mark.parametrize("write", [crawl, wet])
@pytest.mark.parametrize(
    "pack",
    [b"".join, lambda records: b"".join(map(gzip.compress, records)), lambda records: gzip.compress(b"".join(records))],
)
def test_a_crawl_gives_each_page_under_its_url(write, pack):
    found = documents(pack(write(written := texts.documents(300))))
    assert [(each.id, each.text) for each in found] == [(f"https://example.org/{n}", t) for n, t in enumerate(written)]


def chunked(body):
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:50], body[50:], b""))


@pytest.mark.parametrize(
    ("encode", "headers"),
    [
        (chunked, ["transfer-encoding: Chunked"]),
        (lambda body: chunked(gzip.compress(body)), ["Transfer-Encoding: chunked", "Content-Encoding: gzip"]),
        (zlib.compress, ["Content-Encoding: deflate"]),
        (brotli.compress, ["Content-Encoding: br"]),
        (bytes, ["Transfer-Encoding: chunked", "Content-Encoding: gzip"]),
    ],
)
def test_a_body_may_be_chunked_or_compressed_or_only_said_to_be(encode, headers):
    assert read(response("http://a", encode(PAGE.encode()), *headers)) == [TEXT]


def test_a_crawl_counts_by_reason_the_records_that_give_no_text():
    records = [
        warc_record("warcinfo", "", b"software: a crawler"),
        warc_record("request", "http://a", b"GET / HTTP/1.1\r\n\r\n"),
        warc_record("resource", "metadata://log", b"A log.", "Content-Type: text/plain"),
        warc_record("revisit", "http://a", b""),
        response("http://a/gone", PAGE.encode(), status="404 Not Found"),
        response("http://a/moved", PAGE.encode(), status="301 Moved"),
        response("http://a/a.png", image(), content_type="image/png"),
        response("http://a/a.css", b"p {color: red}", content_type="text/css"),
        response("http://a/robots.txt", b"Disallow: /", content_type="text/plain"),
        response("http://a/deep", b"<div>" * 100_000),
        response("http://a/bomb", brotli.compress(b"<p>a" * (10 << 20), quality=1), "Content-Encoding: br"),
        response("http://a/cut.pdf", pdf(TEXT)[:300], content_type="application/pdf"),
        response("http://a/empty", b"<html></html>"),
        response("http://a/a.pdf", pdf(TEXT), content_type="application/pdf"),
        response("http://a/a.txt", TEXT.encode(), content_type="TEXT/PLAIN"),
    ]
    assert read(b"".join(records), drops=(drops := Drops())) == [TEXT, TEXT]
    expected = {warc.NO_PAGE: 3, warc.REVISIT: 1, warc.FAILED: 2, warc.NOT_TEXT: 3, warc.UNREADABLE: 3}
    assert drops.counts == expected | {"documents: no text": 1}
    causes = ["deep: its elements are nested", "bomb: it expands over 200 times", "cut.pdf: the PDF is cut off"]
    assert all(cause in example for cause, example in zip(causes, drops.examples[warc.UNREADABLE], strict=True))


def test_the_whole_records_of_a_cut_crawl_are_kept_on_request():
    data = b"".join(map(gzip.compress, wet(written := texts.documents(5))))[:-60]
    assert read(data, drops=(drops := Drops()), keep_truncated=True) == written[:4]
    assert drops.counts == {CUT_OFF: 1}


@pytest.mark.skipif(not os.environ.get("BERT_PIPELINE_TEST_DATA"), reason="BERT_PIPELINE_TEST_DATA is not set")
@pytest.mark.parametrize(("name", "pages"), [("sample-0000.warc.gz", 22), ("whirlwind.warc.wet.gz", 1)])
def test_real_crawls(name, pages):
    found = documents(Path(os.environ["BERT_PIPELINE_TEST_DATA"], "web/warc", name).read_bytes())
    assert [each.id.startswith("https://") and len(each.text) > 500 for each in found] == [True] * pages
    assert not any(re.search(r"</\w+>|WARC-|function\(", each.text) for each in found)


@pytest.mark.parametrize("tag", ["link", "script", "style", "body", "p", "table"])
def test_prose_that_begins_with_a_tag_stays_prose(tag):
    lines = [f"<{tag}> is a tag.", *texts.documents(5)]
    assert read("\n".join(lines).encode()) == lines
    lines[0] = f"<{tag}> is closed by </{tag}>."
    assert read("\n".join(lines).encode(), text_documents="lines") == lines


def test_sections_are_kept_whatever_their_headings_and_what_is_left_out_is_counted():
    ids, paragraphs = ["related-work", "comments", "navigation"], texts.documents(3)
    sections = "".join(
        f'<section id="{name}"><p>{text}</p></section>' for name, text in zip(ids, paragraphs, strict=True)
    )
    source = f'<html><body><main>{sections}</main><div class="comments"><p>First!</p></div></body></html>'
    assert read(source.encode(), drops=(drops := Drops())) == ["\n".join(paragraphs)]
    assert (drops.counts, drops.examples) == ({OUTSIDE_MAIN_TEXT: 1}, {OUTSIDE_MAIN_TEXT: ["First!"]})


def test_encoded_mail_is_named():
    with pytest.raises(UserError, match="this is e-mail"):
        read(b"Subject: Boats\nContent-Transfer-Encoding: base64\n\nVGhlIGhhcmJvdXIu\n")
