"""Covers where a record's text is found: in nested fields, in JSON's many shapes, and in tables that change midway."""

import io
import json

import pandas as pd
import pytest

from bert_core.errors import UserError
from corpus.filters.drops import Drops
from corpus.readers import read_records, records
from corpus.readers.files import compression, pieces, text_file
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from tests.corpus.readers.test_readers import parquet, read
from tests.support import texts

TEXTS = [f"The harbour opened in spring, and boat number {number} came back." for number in range(30)]
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
NESTED = [{"id": row["id"], "source": "news", "Article": {"title": "A boat", "body": row["text"]}} for row in ROWS]


def lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


SHAPES = {
    "wrapped": {"version": "1", "data": ROWS},
    "wrapped under any name": {"count": 30, "posts": ROWS, "next": None},
    "wrapped twice": {"took": 3, "hits": {"total": {"value": 30}, "hits": [{"_source": row} for row in ROWS]}},
    "wrapped texts": {"texts": TEXTS},
    "columns as lists": {"id": list(range(30)), "text": TEXTS},
    "records by id": {"pages": {f"p{row['id']}": row | {f"extra{row['id'] % 2}": 1} for row in ROWS}},
    "texts by id": {f"doc-{number}": text for number, text in enumerate(TEXTS)},
}


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("shape", SHAPES)
def test_one_object_that_holds_a_table_gives_its_rows(monkeypatch, shape, indent):
    data = json.dumps(SHAPES[shape], indent=indent).encode()
    assert read(data) == TEXTS
    monkeypatch.setattr(compression, "CHUNK_BYTES", 200)
    assert read(data) == TEXTS


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("index", [None, [f"row {number}" for number in range(30)]])
@pytest.mark.parametrize("name", ["text", "review"])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records", "values"])
def test_every_orient_of_pandas(orient, name, index, indent):
    data = pd.DataFrame({"id": range(30), name: TEXTS}, index).to_json(orient=orient, indent=indent).encode()
    assert read(data) == read(data, among_many=True) == TEXTS
    assert read(data, text_field=("2" if orient == "values" else name,)) == TEXTS


def test_a_series_and_a_single_column_of_pandas():
    series = pd.Series(TEXTS[:3], name="review")
    assert read(series.to_json().encode()) == read(series.to_frame().to_json().encode()) == TEXTS[:3]


@pytest.mark.parametrize(
    ("indent", "between"), [(2, "\n"), (2, ""), (0, ",\n"), (None, ""), (None, ",\n"), (None, " ")]
)
def test_objects_that_follow_one_another(monkeypatch, indent, between):
    data = between.join(json.dumps(row, indent=indent) for row in NESTED).encode()
    for size in range(200, 230):
        monkeypatch.setattr(compression, "CHUNK_BYTES", size)
        assert read(data) == TEXTS
    with pytest.raises(UserError, match="the JSON object is cut off"):
        read(data[:-9])
    assert read(data[:-9], keep_truncated=True) == TEXTS[:-1]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (NESTED[0], TEXTS[0]),
        ({"title": "A long title for a very short note", "body": "Yes."}, "Yes."),
        ({"text": "A post.", "comments": ROWS}, "A post."),
        ({"review": TEXTS[0], "items": [{"sku": 1}]}, TEXTS[0]),
        ({"metadata": {"title": "A paper"}, "body_text": ROWS[:2]}, "\n".join(TEXTS[:2])),
    ],
)
def test_a_folder_with_one_object_a_file(record, expected, indent):
    assert read(json.dumps(record, indent=indent).encode(), among_many=True) == [expected]


def test_a_file_of_settings_is_no_document():
    with pytest.raises(UserError, match="its one record has no prose"):
        read(json.dumps({"hidden_act": "gelu", "hidden_size": 128}, indent=2).encode(), among_many=True)


def test_a_wrapper_with_several_lists_is_not_read_in_part_silently():
    data, drops = json.dumps({"train": ROWS, "test": [{"text": text} for text in TEXTS[:2]]}).encode(), Drops()
    assert read(data, drops) == TEXTS
    assert "read for 'train' alone" in drops.warnings()[0]
    assert read(data, text_field=("test.text",)) == TEXTS[:2]
    with pytest.raises(UserError, match=r"'b\.text', 'c\.id', 'c\.text'"):
        read(json.dumps({"a": NESTED, "b": ROWS, "c": ROWS}).encode(), text_field=("text",))


def test_a_wrapped_table_gives_whole_records_and_names_a_bad_row():
    found = read_records(TextFile(io.BytesIO(json.dumps(SHAPES["wrapped"]).encode()), "file"))
    assert [record for _, record in found] == ROWS
    with pytest.raises(UserError, match="file, row 31: the field 'text' is missing"):
        read(json.dumps({"data": [*ROWS, {"id": 30}]}).encode())


@pytest.mark.parametrize("indent", [None, 2])
def test_one_object_past_the_limit_is_refused_with_the_way_out(monkeypatch, indent):
    monkeypatch.setattr(text_file, "MAX_RECORD_CHARACTERS", 300_000)
    with pytest.raises(UserError, match=r"longer than 300,000 characters.*JSON Lines"):
        read(json.dumps({"data": ROWS * 500}, indent=indent).encode())


@pytest.mark.parametrize("write", [lines, lambda rows: parquet(**pd.DataFrame(rows).to_dict("list"))])
def test_a_nested_field_is_derived_or_named(write):
    data = write([*NESTED, {"id": 30, "source": "news", "Article": None}])
    assert read(data) == read(data, text_field=("article.body",)) == TEXTS
    assert read(data, text_field=("Article.Title",)) == ["A boat"] * 30
    with pytest.raises(UserError, match=r"no column or field 'article\.txt'.*'Article\.body'"):
        read(data, text_field=("article.txt",))


def test_a_list_of_objects_gives_the_paragraphs_of_one_document():
    chat = {"kind": "chat", "turns": [{"by": "a", "say": TEXTS[0]}, {"by": "b"}, {"by": "a", "say": TEXTS[1]}]}
    assert read(lines([chat, chat])) == ["\n".join(TEXTS[:2])] * 2


def test_a_nested_field_called_text_is_not_preferred_to_a_longer_one():
    assert read(lines([{"context": text, "answers": [{"text": "in spring"}]} for text in TEXTS])) == TEXTS


def test_deep_nesting_is_never_a_crash():
    for depth in range(800, 1001, 3):
        data = b'{"review": "A few words.", "a": ' + b'{"a": ' * depth + b"1" + b"}" * depth + b"}"
        try:
            assert read(data) == ["A few words."]
        except UserError as error:
            assert "nested too deeply" in str(error) or "not plain" in str(error) or "holds no text" in str(error)


@pytest.mark.parametrize("data", [f"{ROWS[0]}\n{ROWS[1]}\n", str(ROWS)])
def test_printed_python_is_named(data):
    with pytest.raises(UserError, match=r"Python dictionaries.*json\.dumps"):
        read(data.encode())


@pytest.mark.parametrize("text", ['[["Heroes"]] is a song.', "[[1984]] is a novel.", "{'tis the season}"])
def test_prose_that_starts_with_brackets_is_prose(text):
    assert read(text.encode()) == [text]


def late(empty):
    abstracts = [text.replace("\n", " ") for text in texts.documents(700)]
    return abstracts, [{"title": "A paper's title", "abstract": text} for text in [None] * empty + abstracts]


LATE_AS = {
    "csv": lambda rows: pd.DataFrame(rows).to_csv(index=False).encode(),
    "jsonl": lambda rows: lines({name: value for name, value in row.items() if value} for row in rows),
    "parquet": lambda rows: parquet(**pd.DataFrame(rows).astype(object).fillna("").to_dict("list")),
}


@pytest.mark.parametrize("kind", LATE_AS)
def test_a_text_that_is_empty_in_the_first_records_is_found_or_else_named(monkeypatch, kind):
    abstracts, rows = late(300)
    data, options = LATE_AS[kind](rows), {"suffix": "csv"} if kind == "csv" else {"max_bad_share": 0.5}
    assert read(data, **options) == abstracts
    monkeypatch.setattr(records, "LONG_SAMPLE_RECORDS", 200)
    with pytest.raises(UserError, match=r"first records have their text in 'title'.*'abstract'.*corpus\.text_field"):
        read(data, **options)


def test_all_pieces_take_their_text_from_the_same_field(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 9000)
    abstracts, rows = late(600)
    data = lines([*rows, *rows[:600]])
    found = pieces.pieces_of(io.BytesIO(data), "file", ReadOptions())
    assert [text for piece in found for text in read(data, piece=piece)] == abstracts


@pytest.mark.parametrize("suffix", ["csv", None])
@pytest.mark.parametrize("header", ["text,id", "ID,Text", "id,title,text", "text,label"])
def test_a_second_header_names_the_columns_below_it(header, suffix):
    cells = [{"id": "7", "title": "A", "label": "x", "text": f'"{text}"'} for text in TEXTS]
    rows = [",".join(row[name] for name in header.lower().split(",")) for row in cells[20:]]
    table = ["id,text", *(f'{number},"{text}"' for number, text in enumerate(TEXTS[:20])), header, *rows]
    assert read("\n".join(table).encode(), suffix=suffix) == TEXTS


def test_a_second_header_without_the_text_is_named_and_a_value_is_no_header():
    with pytest.raises(UserError, match="line 3: a second header starts here, with no column 'text'"):
        read(b"id,text\n1,One text.\nid,body\n2,Another text.\n", suffix="csv")
    assert read(b"type,text\nimage,A cat\ntext,hello\n", suffix="csv") == ["A cat", "hello"]


@pytest.mark.parametrize("count", [1, 5])
def test_comments_or_references_are_not_taken_for_the_text_that_they_belong_to(count):
    paper = {"abstract": " ".join(TEXTS[:4]), "references": [{"title": text} for text in TEXTS]}
    with pytest.raises(UserError, match=r"not plain which .*'abstract', 'references\.title'"):
        read(lines([paper] * count))
    post = {"body": TEXTS[0], "comments": [{"text": text} for text in TEXTS]}
    with pytest.raises(UserError, match=r"not plain which .*'body', 'comments\.text'"):
        read(lines([post] * count))


def test_several_lists_of_like_records_are_all_read_except_for_a_test_split():
    assert read(json.dumps({"2026-01-01": ROWS[:10], "2026-01-02": ROWS[10:]}).encode()) == TEXTS
    assert read(json.dumps({"train": ROWS[:5], "test": ROWS[5:]}).encode(), drops=(drops := Drops())) == TEXTS[:5]
    assert drops.counts == {"records: an evaluation split": 25}


def test_two_nested_texts_of_like_length_need_a_choice():
    with pytest.raises(UserError, match="not plain which"):
        read(lines([{"news": {"text": text}, "blog": {"text": f"{text} And more."}} for text in TEXTS]))


def test_a_teaser_named_text_is_called_out():
    read(lines([{"text": "Read more", "article": {"body": text}} for text in TEXTS]), drops=(drops := Drops()))
    assert "though 'article.body' has far more" in drops.warnings()[0]


def test_each_record_takes_the_first_of_the_named_fields_that_it_has():
    rows = [{"body" if number % 3 else "text": text} for number, text in enumerate(TEXTS)]
    assert read(lines(rows), text_field=("text", "body")) == TEXTS
