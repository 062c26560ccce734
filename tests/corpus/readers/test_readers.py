import bz2
import codecs
import gzip
import io
import itertools
import json
import lzma
import random
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core.errors import UserError
from corpus.filters.drops import BAD_RECORD, CUT_OFF, Drops
from corpus.readers import read_documents, read_records
from corpus.readers.files import compression, pieces, text_file
from corpus.readers.files.text_file import WHOLE, TextFile
from corpus.readers.options import ReadOptions
from tests.support import texts

EXPECTED = ["Café one.\nIts second paragraph.", 'Two, & "ü"; €5.']
FILES = {
    "text": 'Café one.\nIts second paragraph.\n\nTwo, & "ü"; €5.\n',
    "jsonl": '{"text": "Café one.\\n\\nIts second paragraph."}\n\n'
    '{"Text": "Two, & \\"ü\\"; €5.", "id": 7}\n{"text": null}',
    "array": json.dumps([{"n": 1, "body": text} for text in EXPECTED], indent=1, ensure_ascii=False),
    "strings": json.dumps(EXPECTED),
    "doc": '<doc id="1" title="A">\nA\n\nCafé one.\nIts second paragraph.\n</doc>\n'
    '<doc id="2" title="B">\nB\nTwo, &amp; "ü"; €5.\n</doc>\n',
    "doc-json": "".join(
        json.dumps({"id": "1", "url": "?curid=1", "title": "A", "text": f"A\n\n{text.replace('&', '&amp;')}"}) + "\n"
        for text in EXPECTED
    ),
    "xml": texts.dump(["'''Café''' one.\n\nIts second\n[[part|paragraph]].", 'Two, &amp; "ü"; €5.']).decode(),
    "csv": 'id,text\n1,"Café one.\nIts second paragraph."\n2,"Two, & ""ü""; €5."\n',
    "spreadsheet": 'Our export;;\n;;\nNo; TEXT ;\n1;"Café one.\nIts second paragraph.";\n;;\n2;"Two, & ""ü""; €5.";\n',
    "tsv": 'label\tremark\nx\t"Café one.\nIts second paragraph."\ny\tTwo, & "ü"; €5.\n',
}
SAVED_AS = {
    "clean": str.encode,
    "bom-crlf": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "blank-edges": lambda text: f"\n \n{text}\n\n".encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zstd": lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
    "two-bzip2-streams": lambda text: bz2.compress(text[:30].encode()) + bz2.compress(text[30:].encode()),
}


def documents(data, drops=None, piece=WHOLE, **options):
    return list(read_documents(TextFile(io.BytesIO(data), "file", ReadOptions(**options), drops, piece)))


def read(data, drops=None, **options):
    return [document.text for document in documents(data, drops, **options)]


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_same_documents_however_it_was_saved(kind, saved_as):
    assert read(SAVED_AS[saved_as](FILES[kind])) == EXPECTED


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_parquet(compress):
    assert read(compress(parquet(url=["https://example.org/" + "a" * 99] * 3, Prose=[*EXPECTED, None]))) == EXPECTED


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (b"BZh one\nTwo\n", {}, ["BZh one", "Two"]),
        (b"Well, one.\nAnd, two.\nSo, three.\n", {}, ["Well, one.", "And, two.", "So, three."]),
        (b"[1] A note.\n{Another}\n", {}, ["[1] A note.", "{Another}"]),
        (b"One\0\nTwo\n", {}, ["One\0", "Two"]),
        (b"text\nIt costs 1,000.\nOr 2,000.\n", {"suffix": "csv"}, ["It costs 1,000.", "Or 2,000."]),
        (b'id, review\n0, "Well, fine."\n1, Not so good.\n', {"suffix": "csv"}, ["Well, fine.", "Not so good."]),
        (
            b"ham,Ok then see you\nham,The second message\nad,Buy it all now\n",
            {"suffix": "csv"},
            ["Ok then see you", "The second message", "Buy it all now"],
        ),
        (b'id\ttext\n1\t"Open one\n2\tTwo\n3\tThree is 5"\n', {}, ['"Open one', "Two", 'Three is 5"']),
        (b'"Caf\\u00e9."\n"Two."\n', {"suffix": "jsonl"}, ["Café.", "Two."]),
        (b'{"text": "Whole."}\n{"text": "Cu', {"keep_truncated": True}, ["Whole."]),
        (b"<script>a()</script>\n\n<p>b &amp; c</p>\n\nd<br>e", {"suffix": "md"}, ["b & c\nd e"]),
        (parquet(lang=["english"], content=["Café is open.".encode()]), {}, ["Café is open."]),
        (b"wiki-12 One text.\nwiki-25 Another.\n", {}, ["One text.", "Another."]),
        (b"A letter\n\nDear all\n", {"among_many": True}, ["A letter\nDear all"]),
        (b"One.\nTwo.\n\nThree.\nFour.\n", {"among_many": True}, ["One.\nTwo.", "Three.\nFour."]),
        (b"One.\nTwo.\n\nThree.\n", {"text_documents": "lines"}, ["One.", "Two.", "Three."]),
        (b"---\ntitle: x\n---\n# A *b*\n\nSee\n[this](u). ![c](p.png)\n", {"suffix": "md"}, ["A b\nSee this."]),
        (b"Text\nWell, one.\nTwo.\n", {"suffix": "csv"}, ["Well, one.", "Two."]),
        (
            b'1\t"Stop," he said.\n0\tIt is 5" long.\n1\tA third one.\n',
            {},
            ['"Stop," he said.', 'It is 5" long.', "A third one."],
        ),
        (
            b"en,de\nA cat.,Die Katze.\nA dog.,Ein Hund.\n",
            {"text_field": ("body", "DE", "en")},
            ["Die Katze.", "Ein Hund."],
        ),
        ("Это дом.\n".encode("cp1251"), {"encoding": "cp1251"}, ["Это дом."]),
        (rb'{"text": "cut \ud83d"}', {}, ["cut \ufffd"]),
        (b'{"text": ["One.", "Two."]}', {}, ["One.\nTwo."]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_what_a_document_is(data, options, expected):
    assert read(data, **options) == expected


def test_lines_and_letters_survive_the_edges_of_chunks(monkeypatch):
    for size in range(100, 140):
        monkeypatch.setattr(compression, "CHUNK_BYTES", size)
        for kind in ("jsonl", "array", "csv", "xml", "doc"):
            assert read(SAVED_AS["bom-crlf"](FILES[kind])) == EXPECTED


def test_a_dump_counts_what_it_drops_and_knows_its_own_namespaces():
    pages = [
        texts.page(1, "Text. [[Datei:a|mini|Ein [[Bild]]]] [[Kategorie:B]]"),
        texts.page(2, "#WEITERLEITUNG [[A]]", extra='<redirect title="A"/>'),
        texts.page(3, "Talk.", namespace=1),
        texts.page(4, "{{stub}}"),
    ]
    names = '<namespace key="6">Datei</namespace><namespace key="14">Kategorie</namespace>'
    found = documents(f"<mediawiki><siteinfo>{names}</siteinfo>{''.join(pages)}</mediawiki>".encode(), drops := Drops())
    assert [(document.id, document.text) for document in found] == [("1", "Text.")]
    assert drops.examples == {
        "documents: redirect": ["Page 2"],
        "documents: not an article": ["Page 3"],
        "documents: no text": ["Page 4"],
    }


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bz2.compress(FILES["xml"].encode())[:-20], "cut off.*corpus.keep_truncated"),
        (SAVED_AS["zstd"](FILES["jsonl"])[:-9], "cut off"),
        (FILES["xml"].encode()[:-30], "cut off before </mediawiki>"),
        (FILES["doc"].encode()[:-10], "line 7: the file is cut off"),
        (FILES["array"].encode()[:-10], "line 6: the JSON array is cut off"),
        (b'<!DOCTYPE mediawiki [<!ENTITY a "b">]><mediawiki>&a;</mediawiki>', "declares XML entities"),
        (b"<mediawiki>" + b"<a>" * 99, "nested over 50 deep"),
        (b'{"text": "a"}\n{"text": \n', "line 2: this is not one JSON object"),
        (b'{"text": "a"}\n' * 300 + b'{"text": "b', "line 301: the file is cut off"),
        (b'{"title": "A title", "body": null}', "It has 'title', 'body'"),
        (texts.dump(["Это дом", "Это река"]).replace("р".encode(), b"\xff"), "line 3: the XML has bytes"),
        (b'{"text": "a"}\n{"text": ' + b"[" * 10**5, "line 2: the JSON is nested too deeply"),
        (b'{"question": "Why so?", "answer": "It just is."}', "It has 'question', 'answer'.*corpus.text_field"),
        (b'{"text": 5}', "line 1: the field 'text' holds no text"),
        (b'id,text\n1,"Open\n2,Next\n', "line 2: the quotation marks do not pair up"),
        (b"id,text\n1,Fine\n2,Well, no\n", "line 3: this row has 3 fields"),
        ("Crème brûlée\n".encode() + b"caf\xe9\n", "line 2: it has bytes that are no characters"),
        (parquet(text=EXPECTED)[:-9], "Parquet is damaged or cut off"),
        (b'// exported\n[{"text": "a"}]', "stands before the JSON"),
        (b'```json\n{\n "data": []\n}\n```', "stands before the JSON"),
        (b'{\n "text": "a",\n}\n', "line 3: the JSON is damaged"),
        (b"\x01\0\0\0", "binary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(data, message):
    with pytest.raises(UserError, match=f"^file.*{message}"):
        read(data)


def test_bad_records_are_skipped_up_to_a_share():
    lines = [b'{"text": "Fine."}'] * 200
    lines[0] = lines[50] = b"broken"
    assert len(read(b"\n".join(lines), drops := Drops())) == 198
    assert drops.counts == {BAD_RECORD: 2}
    assert "file, line 51: this is not one JSON object" in drops.warnings()[0]
    with pytest.raises(UserError, match=r"line 1: .* 3 of 201 records are bad.*corpus.max_bad_share"):
        read(b"\n".join([*lines, b"broken\n"]))


def test_the_whole_pages_of_a_cut_dump_are_kept_on_request():
    written = texts.documents(3000)
    kept = read(gzip.compress(texts.dump(written))[:-5000], drops := Drops(), keep_truncated=True)
    assert 2000 < len(kept) < 3000
    assert (kept, drops.counts) == (written[: len(kept)], {CUT_OFF: 1})


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_dump_may_be_cut_inside_a_letter(compress):
    dump = texts.dump(["Это дом."] * 5)
    assert read(compress(dump[: dump.rindex("м".encode()) + 1]), keep_truncated=True) == ["Это дом."] * 4


def test_a_burst_of_bad_records_is_judged_against_the_whole_file():
    fine = b'{"text": "Fine."}\n'
    assert len(read(fine * 500 + b"broken\n" * 1000 + fine * 9000, max_bad_share=0.1)) == 9500


@pytest.mark.parametrize("start", [b"", b'["', b'id,text\n1,"', b"<mediawiki><page><revision><text>", b"<doc>\n"])
def test_an_endless_record_is_refused(monkeypatch, start):
    monkeypatch.setattr(text_file, "MAX_RECORD_CHARACTERS", 300_000)
    with pytest.raises(UserError, match="longer than 300,000"):
        read(start + b"a" * 10**6)


def test_an_archive_that_expands_without_measure_is_refused(monkeypatch):
    monkeypatch.setattr(compression, "EXPANSION_FREE_BYTES", 1 << 20)
    with pytest.raises(UserError, match="expands over 200 times"):
        read(gzip.compress(b"a\n" * 10**6))


@pytest.mark.parametrize("store_schema", [True, False])
@pytest.mark.parametrize("shape", ["rows", "one list", "lists in a struct", "shared prefixes"])
def test_parquet_that_repeats_a_value_without_measure_is_refused_before_it_is_expanded(shape, store_schema):
    values = pa.DictionaryArray.from_arrays(pa.array([0] * 20_000), ["a " * 500_000])
    in_a_list, sink = pa.ListArray.from_arrays([0, len(values)], values), io.BytesIO()
    column = {
        "rows": values,
        "one list": in_a_list,
        "lists in a struct": pa.StructArray.from_arrays([in_a_list], ["paragraphs"]),
        "shared prefixes": values[:100].dictionary_decode(),
    }[shape]
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "data_page_size": 1 << 30}
    options = delta if shape == "shared prefixes" else {"dictionary_pagesize_limit": 1 << 30}
    pq.write_table(pa.table({"text": column}), sink, compression="zstd", store_schema=store_schema, **options)
    assert len(sink.getvalue()) < 2000
    records = read_records(TextFile(io.BytesIO(sink.getvalue()), "text.parquet"))
    with pytest.raises(UserError, match="expands over 200 times"):
        sum(1 for _ in itertools.islice(records, 100))


def multistream(written):
    pages = [texts.page(number, f"{text} [[Bild:x|y]]") for number, text in enumerate(written)]
    streams = ["".join(pages[start : start + 10]) for start in range(0, len(pages), 10)]
    head = '<mediawiki><siteinfo><namespace key="6">Bild</namespace></siteinfo>'
    return b"".join(bz2.compress(stream.encode()) for stream in [head, *streams, "</mediawiki>"])


@pytest.mark.parametrize(
    "write",
    [
        multistream,
        texts.dump,
        lambda written: "\r\n".join(written).encode(),
        lambda written: "\r\n\r\n".join(written).encode(),
        lambda written: "".join(f"<doc id='1'>\n{text}\n</doc>\n" for text in written).encode(),
        lambda written: "\n".join(json.dumps({"n": 1, "prose": text}) for text in written).encode(),
    ],
)
def test_the_pieces_of_a_large_file_add_up_to_it(monkeypatch, write):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 9000)
    monkeypatch.setattr(pieces, "BZIP2_PIECE_BYTES", 3000)
    data = write(written := texts.documents(300))
    found = pieces.pieces_of(io.BytesIO(data), "file", ReadOptions())
    assert len(found) > 3
    assert [text for piece in found for text in read(data, piece=piece)] == written


def test_a_bad_record_in_a_later_piece_has_its_line_in_the_whole_file(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 500)
    data = b'{"text": "Fine."}\n' * 100 + b"broken\n"
    with pytest.raises(UserError, match="file, line 101: "):
        read(data, piece=pieces.pieces_of(io.BytesIO(data), "file", ReadOptions())[-1])


def damaged(seed):
    draw = random.Random(seed)
    data = bytearray(draw.choice([*SAVED_AS.values()])(draw.choice([*FILES.values()])))
    data = bytearray(parquet(text=EXPECTED)) if seed % 10 == 0 else data
    for _ in range(draw.randint(1, 4)):
        start = draw.randrange(len(data) + 1)
        junk = draw.choice([b"", draw.randbytes(1), draw.choice(b'" , ; \t \n \r \0 { } [ ] < > \\ &'.split(b" "))])
        data[start : start + draw.choice([0, 1, 9, 999])] = junk
    options = {"suffix": draw.choice([None, None, "csv", "md"]), "keep_truncated": draw.random() < 0.5}
    return bytes(data), options | {"max_bad_share": draw.choice([0.01, 0.99])}


def test_a_damaged_file_gives_text_that_can_be_stored_or_a_message_and_never_a_crash():
    for seed in range(3000):
        data, options = damaged(seed)
        with suppress(UserError):
            assert all(document.text.strip().encode() for document in documents(data, **options))


@pytest.mark.parametrize(
    ("name", "articles"),
    [
        ("enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2", 106),
        ("enwiktionary-20150224-pages-articles-multistream.xml.bz2", 274),
        ("bgwiki-latest-pages-articles-shortened.xml.bz2", 1),
    ],
)
def test_every_article_of_a_real_dump_is_accounted_for(real_data, name, articles):
    found = read((real_data / "wikipedia" / name).read_bytes(), drops := Drops())
    assert found
    assert len(found) + drops.counts.get("documents: no text", 0) == articles
