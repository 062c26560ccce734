import bz2
import codecs
import gzip
import io
import lzma
from collections import Counter

import pytest

from bert_core.errors import UserError
from corpus.readers import read_documents, text_file
from corpus.readers.wikitext import WikitextCleaner
from tests.support import texts

EXPECTED = ["Café one.\nIts second paragraph.", "Two & 二."]
FILES = {
    "text": "Café one.\nIts second paragraph.\n\nTwo & 二.\n",
    "jsonl": '{"text": "Café one.\\n\\nIts second paragraph."}\n\n{"Text": "Two & 二.", "id": 7}\n{"text": null}',
    "doc": '<doc id="1" title="A">\nA\n\nCafé one.\nIts second paragraph.\n</doc>\n'
    '<doc id="2" title="B">\nB\nTwo &amp; 二.\n</doc>\n',
    "xml": texts.dump(["'''Café''' one.\n\nIts second\n[[part|paragraph]].", "Two &amp; 二."]).decode(),
}
SAVED_AS = {
    "clean": str.encode,
    "bom-crlf": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank-edges": lambda text: f"\n \n{text}\n\n".encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "two-bzip2-streams": lambda text: bz2.compress(text[:30].encode()) + bz2.compress(text[30:].encode()),
}


def read(data, name="file", drops=None):
    return list(read_documents(io.BytesIO(data), name, "text", Counter() if drops is None else drops))


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_same_documents_however_it_was_saved(kind, saved_as):
    assert [document.text for document in read(SAVED_AS[saved_as](FILES[kind]))] == EXPECTED


def test_without_blank_lines_each_line_is_a_document():
    assert [tuple(document[:2]) for document in read(b"BZh one\nTwo\n", "a/b.txt")] == [
        ("b.txt:1", "BZh one"),
        ("b.txt:2", "Two"),
    ]


def test_lines_and_letters_survive_the_edges_of_chunks(monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_BYTES", 7)
    assert [document.text for document in read(SAVED_AS["bom-crlf"](FILES["jsonl"]))] == EXPECTED


def test_a_dump_counts_what_it_drops_and_knows_its_own_namespaces():
    pages = [
        texts.page(1, "Text. [[Datei:a.png|mini|Ein [[Bild]]]] [[Kategorie:B]]"),
        texts.page(2, "#WEITERLEITUNG [[A]]", extra='<redirect title="A"/>'),
        texts.page(3, "Talk.", namespace=1),
        texts.page(4, "{{stub}}"),
    ]
    names = '<namespace key="6">Datei</namespace><namespace key="14">Kategorie</namespace>'
    drops = Counter()
    documents = read(f"<mediawiki><siteinfo>{names}</siteinfo>{''.join(pages)}</mediawiki>".encode(), drops=drops)
    assert [(document.id, document.text) for document in documents] == [("1", "Text.")]
    assert drops == {"redirect": 1, "not an article": 1, "no text": 1}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bz2.compress(FILES["xml"].encode())[:-20], "cut off"),
        (FILES["xml"].encode()[:-30], "cut off before </mediawiki>"),
        (FILES["doc"].encode()[:-8], "line 7: this <doc> is never closed"),
        (FILES["doc"].encode()[:-10], "line 9: the file is cut off"),
        (b'<!DOCTYPE mediawiki [<!ENTITY a "b">]><mediawiki>&a;</mediawiki>', "declares XML entities"),
        (b'{"text": "a"}\n{"text": ', "line 2: this is not one JSON object"),
        (b'{"body": "a"}', "only 'body'.*corpus.text_field"),
        (b'{"text": ["a"]}', "holds no string"),
        (b'[{"text": "a"}]', "a JSON array"),
        ("one\ncafé\n".encode("cp1252"), "line 2: this is not UTF-8"),
        (b"<!DOCTYPE html><html>Not found</html>", "an HTML page"),
        (b"PAR1\0\0", "Parquet"),
        (b"\x01\0\0\0", "binary"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(data, message):
    with pytest.raises(UserError, match=f"^file.*{message}"):
        read(data)


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(text_file, "MAX_RECORD_CHARACTERS", 1000)
    with pytest.raises(UserError, match="longer than 1,000"):
        read(b"a" * 2000)


def test_half_a_surrogate_pair_becomes_text_that_can_be_stored():
    assert read(rb'{"text": "cut \ud83d"}')[0].text == "cut \ufffd"


@pytest.mark.parametrize(
    ("wikitext", "prose"),
    [
        ("{{Infobox|a={{b|c}}\n|d=e}}\nA [[big cat|lion]] and [[tiger]]s.", "A lion and tigers."),
        ('One.<ref name="a">{{cite|x}}</ref> Two.<ref name=a/><!-- {{ --> Three.', "One. Two. Three."),
        ("Before.\n{| class=x\n| cell\n{|\n| inner\n|}\nstray\n|}\nAfter.", "Before.\nAfter."),
        ("== Heading ==\n* item\nText [https://example.org with a link].", "Text with a link."),
        ("It is {{convert|5|km|mi|abbr=on}} from {{lang|fr|la mer}}.", "It is 5 km from la mer."),
        ("Paris ({{IPA|x}}) is a city. [[fr:Paris]]", "Paris is a city."),
    ],
)
def test_wikitext_becomes_prose(wikitext, prose):
    assert WikitextCleaner().clean(wikitext) == prose


@pytest.mark.parametrize(
    ("name", "articles"),
    [
        ("enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2", 106),
        ("enwiktionary-20150224-pages-articles-multistream.xml.bz2", 274),
        ("bgwiki-latest-pages-articles-shortened.xml.bz2", 1),
    ],
)
def test_every_article_of_a_real_dump_is_accounted_for(real_data, name, articles):
    drops = Counter()
    documents = read((real_data / "wikipedia" / name).read_bytes(), drops=drops)
    assert documents
    assert len(documents) + drops["no text"] == articles
