"""Feeds seeded damage to the table sniffer, CoNLL and TFRecord. Each must give a result or a message."""

import io
import json
import random
from contextlib import suppress

import pytest

from bert_core.errors import UserError
from bert_core.settings import CorpusSettings
from bert_pipeline.predictions.input_rows import InputRows
from corpus.formats import tfrecord
from corpus.formats.shard_files import shards_at
from corpus.labelled import entities
from corpus.labelled.labelled_file import LabelledFiles
from corpus.readers import read_documents
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from tests.support.prepared import tiny_settings
from tests.support.shards import ToyShards

ROWS = [{"id": 1, "text": "One, two.", "label": "a"}, {"id": 2, "text": "Three é.", "label": ["b"]}]
TABLES = [
    'id,text,label\n1,"One, two.\nThree.",a\n2,"Say ""é"".",b\ntext,label,id\nFour five.,a,3\n',
    "Export;;\n;;\nNo;Review;Score\n1;A good one.;2,5\n2;A bad one.;1\n",
    'a\t"Open quote\nb\tIt is 5" long\nc\tThe third one\n',
    "text\nOne, two.\n\nThree.\n",
    "question|answer|label\nWhy so?|It is.|1\nHow so?|Thus.|0\n",
    json.dumps({"data": ROWS}, indent=1),
    json.dumps({"columns": ["text", "label"], "data": [["One two.", 1], ["Three.", 0]]}),
    json.dumps({"text": {"0": "One two.", "1": "Three."}, "label": {"0": 1, "1": 0}}),
    "\n".join(json.dumps({"label": 1, "doc": {"parts": [row, row]}}) for row in ROWS),
    json.dumps([["One two.", 1], ["Three.", 0]]),
]
CONLL = [
    "-DOCSTART- -X- O O\n\nAda NNP B-NP B-PER\nsings VBZ B-VP O\n\nIn IN B-PP O\nRome NNP B-NP S-LOC\n",
    "# id = 1\n1\tAda\tB-PER\tO\n2\tLee\tI-PER\tO\n3\t#\tO\tO\n\n1\tRome\tU-LOC\tO\n",
    "# text = Go on\n1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_\n2\ton\ton\tADP\t_\t_\t1\tcase\t_\t_\n",
    '{"tokens": ["Ada", "sings"], "ner_tags": ["B-PER", "O"]}\n' * 2,
]
MARKS = [
    *(bytes([mark]) for mark in b"\"',;|\t\n\r\0 #-_{}[]:\\1O\x1b\x1f\xe9"),
    b"",
    b"text",
    b"B-",
    b"null",
    b"\xc2\x85",
]


def mutated(draw, data, marks=MARKS):
    data = bytearray(data)
    for _ in range(draw.randint(1, 4)):
        start, source = draw.randrange(len(data) + 1), draw.randrange(len(data) + 1)
        junk = draw.choice([draw.choice(marks), draw.choice(marks), data[source : source + draw.randint(1, 30)]])
        data[start : start + draw.choice([0, 0, 1, 1, 5, 40])] = junk * draw.choice([1, 1, 1, 2, 300])
    return bytes(data)


def read_in_every_way(draw, path, settings):
    """Returns how many of the ways gave a result."""
    options = ReadOptions(max_bad_share=0.99, among_many=draw.random() < 0.3, finds_queries=draw.random() < 0.2)
    results = 0
    with suppress(UserError):
        file = TextFile(io.BytesIO(path.read_bytes()), path.name, options.for_file(path.name))
        assert all(document.text.strip().encode() for document in read_documents(file))
        results += 1
    with suppress(UserError):
        for row in LabelledFiles(settings).read(path):
            if isinstance(row.first, list):
                assert len(row.first) == len(row.label)
                assert all(0 <= start < end <= len(row.first) for _, start, end in entities.entities_of(row.label))
        results += 1
    with suppress(UserError):
        assert InputRows(path, (), CorpusSettings()).count
        results += 1
    return results


def fuzz_text(samples, seed, folder, settings):
    draw = random.Random(seed)
    path = folder / draw.choice(["file.csv", "file.txt"])
    path.write_bytes(mutated(draw, draw.choice(samples).encode()))
    return read_in_every_way(draw, path, settings)


def fuzz_tfrecord(payloads, seed, folder, lexicon):
    """Most damage is framed anew, since a checksum would otherwise stop it before the parser."""
    draw, marks = random.Random(seed), [b"", *(bytes([mark]) for mark in (0, 1, 2, 10, 18, 26, 127, 128, 255))]
    chosen = draw.sample(payloads, draw.randint(1, 3))
    if seed % 4:
        at = draw.randrange(len(chosen[-1]))
        flipped = chosen[-1][:at] + draw.randbytes(1) + chosen[-1][at + 1 :]
        chosen[-1] = flipped if seed % 2 else mutated(draw, chosen[-1], marks)
    data = b"".join(map(tfrecord.framed, chosen))
    (path := folder / "file.tfrecord").write_bytes(data if seed % 4 else mutated(draw, data, marks))
    with suppress(UserError):
        (shard,) = shards_at(str(path))
        assert sum(map(len, shard.read(draw.choice([lexicon, None])))) <= len(chosen) * 300
        return 1
    return 0


def toy_payloads(folder):
    toy = ToyShards(folder / "toy", documents=60)
    with next(toy.written(folder / "shards", "tfrecord").glob("*.tfrecord")).open("rb") as stream:
        return list(tfrecord.records(stream)), toy.lexicon


@pytest.mark.parametrize(("samples", "seeds"), [(TABLES, 400), (CONLL, 200)], ids=["tables", "conll"])
def test_damaged_text_gives_a_result_or_a_message(tmp_path, samples, seeds):
    settings = tiny_settings()
    assert {fuzz_text(samples, seed, tmp_path, settings) for seed in range(seeds)} == {0, 1, 2, 3}


@pytest.mark.parametrize("padding", [b"\r\n", b" "])
def test_a_long_blank_start_does_not_hang_the_sniffer(padding):
    file = TextFile(io.BytesIO(padding * 100_000 + TABLES[3].encode()), "file.csv", ReadOptions(suffix="csv"))
    assert [document.text for document in read_documents(file)] == ["One, two.", "Three."]


def test_a_header_of_very_many_columns_does_not_hang_the_reader():
    file = TextFile(io.BytesIO(b"text" + b",a" * 100_000 + b"\nOne.\n"), "file.csv", ReadOptions(suffix="csv"))
    assert [document.text for document in read_documents(file)] == ["One."]


def test_a_damaged_tfrecord_gives_rows_or_a_message(tmp_path):
    payloads, lexicon = toy_payloads(tmp_path)
    assert {fuzz_tfrecord(payloads, seed, tmp_path, lexicon) for seed in range(400)} == {0, 1}
