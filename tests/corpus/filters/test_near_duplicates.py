import csv
import gzip
import json
import random
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core.results.data import TextCounts
from corpus import extract
from corpus.filters import on_disk
from corpus.filters.minhash import Sketches, similarity
from corpus.filters.near_duplicates import NearCopies
from corpus.preprocess import preprocess
from corpus.samples.part_files import read_part, write_part
from corpus.samples.ragged_arrays import rows_of
from tasks.preprocess import warnings_of
from tests.support import texts
from tests.support.prepared import digests, preprocess_job, tiny_settings

WORDS = [word for word in texts.WORDS if word != "."]
NEAR, ACROSS = "documents: near duplicate", "documents: a near copy is on the other side of the held-out split"


def document(draw, length=100):
    return " ".join(draw.choices(WORDS, k=length))


def edited(draw, text, changes=1):
    words = text.split()
    for place in draw.sample(range(len(words)), changes):
        words[place] = draw.choice([word for word in WORDS if word != words[place]])
    return " ".join(words)


def shingles(text):
    words = re.findall(r"\w+", text.lower())
    return {tuple(words[start : start + 5]) for start in range(max(1, len(words) - 4))}


def jaccard(first, second):
    return len(first & second) / len(first | second)


def estimate(first, second):
    return similarity(*Sketches.of([first, second]).signatures())


def prepare(root, files, *overrides, name="samples"):
    """Returns the counters, and the texts of the training and of the held-out documents."""
    paths = [texts.write_corpus(root / f"{number}.jsonl", each) for number, each in enumerate(files)]
    settings = tiny_settings("samples.objective=mlm", "samples.length=512", *overrides)
    counters = preprocess(preprocess_job(root, paths, settings, name))
    sides = [
        map(read, (root / name / side).iterdir()) for side, read in (("train", read_part), ("heldout", pq.read_table))
    ]
    rows = [[row for table in side for row in table["input_ids"].to_pylist()] for side in sides]
    return counters, *({" ".join(texts.VOCABULARY[token] for token in row[1:-1]) for row in side} for side in rows)


@pytest.mark.parametrize("length", [8, 30, 300, 3000])
def test_the_estimate_is_close_to_the_jaccard_similarity_at_any_length(length):
    draw = random.Random(length)
    originals = [document(draw, length) for _ in range(40)]
    pairs = [(text, edited(draw, text, draw.randint(1, length // 8))) for text in originals]
    errors = [estimate(*pair) - jaccard(*map(shingles, pair)) for pair in pairs]
    assert abs(np.mean(errors)) < 0.02
    assert np.abs(errors).max() < 0.15


def test_a_sketch_depends_on_its_own_words_alone():
    text = "Der Bäcker bäckt jeden Morgen frisches Brot für das Donaudampfschifffahrtsfest"
    same = [text.upper(), unicodedata.normalize("NFD", text), "„" + text.replace(" ", " —\u00a0") + "!“ …"]
    sketches = Sketches.of(["one", text, "", "?! —", *same, "two words"])
    signatures = sketches.signatures()
    assert sketches.lengths[[0, 2, 3, -1]].tolist() == [1, 0, 0, 1]
    assert (signatures[[1, 4, 5, 6]] == Sketches.of([text]).signatures()).all()


def test_long_words_that_differ_anywhere_differ():
    words = ["a" * 40, *("a" * place + "b" + "a" * (39 - place) for place in range(40)), "a" * 39, "a" * 41]
    assert len(set(Sketches.of(words).hashes.tolist())) == len(words)


@pytest.mark.parametrize(
    ("first", "size", "space"),
    [(0x4E00, 500, ""), (0x3041, 80, ""), (0xE01, 46, ""), (0x430, 32, " "), (0x915, 20, " ")],
)
def test_a_small_edit_leaves_a_near_copy_in_any_script(first, size, space):
    draw, letters = random.Random(0), [chr(first + number) for number in range(size)]
    words = ["".join(draw.choices(letters, k=3)) for _ in range(400)]
    text, other = space.join(words[:200]), space.join(words[200:])
    assert estimate(text, f"{text[:300]}{letters[0]}{text[300:]}") > 0.85
    assert estimate(text, other) < 0.05


def test_near_copies_go_and_the_first_stays_however_the_corpus_is_cut(tmp_path, monkeypatch):
    draw = random.Random(0)
    originals = [document(draw, 200) for _ in range(60)]
    relatives = [edited(draw, text, 20) for text in originals[:20]]
    copies = [edited(draw, text) for text in originals[:30] + originals[:1] * 40]
    files = [originals + copies[:10], relatives, copies[10:]]
    counters, train, heldout = prepare(tmp_path / "whole", files, "corpus.near_duplicates=0.8")
    assert train | heldout == {*originals, *relatives}
    assert counters["drops"]["counts"][NEAR] == len(set(copies))
    assert counters["drops"]["examples"][NEAR][0] == copies[0][:240].strip()

    monkeypatch.setattr(extract, "PART_CHARACTERS", 5000)
    monkeypatch.setattr(on_disk, "RECORDS_IN_MEMORY", 200)
    assert prepare(tmp_path / "cut", files, "corpus.near_duplicates=0.8")[1:] == (train, heldout)


def test_a_text_that_drifts_keeps_a_version_near_each_that_goes(tmp_path):
    draw = random.Random(0)
    words = document(draw, 1200).split()
    windows = [" ".join(words[start : start + 200]) for start in range(0, 1000, 5)]
    others = [document(draw) for _ in range(50)]
    counters, train, heldout = prepare(
        tmp_path, [others, windows], "corpus.near_duplicates=0.8", "corpus.heldout_fraction=0.001"
    )
    kept = list(map(shingles, train | heldout))
    assert counters["drops"]["counts"][NEAR] > 140
    assert all(max(jaccard(shingles(window), other) for other in kept) > 0.6 for window in windows)


@pytest.mark.parametrize("overrides", [[], ["corpus.deduplicate=false"], ["corpus.near_duplicates=0.99"]])
def test_no_held_out_document_has_a_near_copy_in_training_whatever_the_settings(tmp_path, overrides):
    draw = random.Random(1)
    originals = [document(draw) for _ in range(150)]
    crowd = [edited(draw, originals[0]) for _ in range(100)]
    later = [edited(draw, text) for text in originals for _ in range(2)] + originals[:60] + originals[5:6] * 40 + crowd
    _, _, first_heldout = prepare(tmp_path, [originals[1:]], *overrides, name="before")
    counters, train, heldout = prepare(tmp_path, [originals, later], *overrides)
    trained = list(map(shingles, train))
    assert max(jaccard(each, other) for each in map(shingles, heldout) for other in trained) < 0.7
    assert first_heldout - {originals[5]} <= heldout
    assert len(train & set(crowd)) > 70
    assert 0 < counters["drops"]["counts"][ACROSS] < 0.2 * (len(originals) + len(later))


def test_a_corpus_without_near_copies_loses_nothing_and_a_new_threshold_sketches_nothing(tmp_path):
    files = [[document(random.Random(seed)) for seed in range(100)]]
    assert not prepare(tmp_path, files, name="unset")[0]["drops"]["counts"]
    sketched = {file: file.stat().st_mtime_ns for file in tmp_path.glob("store/minhash/*/*.arrow")}
    prepare(tmp_path, files, "corpus.near_duplicates=0.5")
    assert digests(tmp_path / "samples") == digests(tmp_path / "unset")
    assert {file: file.stat().st_mtime_ns for file in tmp_path.glob("store/minhash/*/*.arrow")} == sketched != {}


def test_another_document_is_held_out_if_the_only_one_has_a_near_copy(tmp_path):
    draw = random.Random(2)
    originals = [document(draw) for _ in range(30)]
    _, _, (alone,) = prepare(tmp_path, [originals], "corpus.heldout_fraction=0.0001", name="before")
    counters, train, heldout = prepare(tmp_path, [[edited(draw, alone), *originals]], "corpus.heldout_fraction=0.0001")
    assert heldout and alone in train
    assert not warnings_of(TextCounts(**counters))


def test_a_corpus_of_templates_loses_hardly_a_document(tmp_path):
    draw = random.Random(4)
    templates = [document(draw, 300) for _ in range(20)]
    documents = list({edited(draw, text): None for text in templates for _ in range(40)})
    own = [document(draw) for _ in range(20)]
    _, train, heldout = prepare(tmp_path, [documents, own], "corpus.heldout_fraction=0.01")
    assert heldout and heldout <= set(own)
    assert train | heldout == {*documents, *own}


def test_a_corpus_of_nothing_but_near_copies_is_kept_whole_and_called_out(tmp_path):
    draw = random.Random(3)
    original = document(draw, 300)
    copies = list({edited(draw, original): None for _ in range(60)})
    counters, train, heldout = prepare(tmp_path, [copies])
    assert heldout and train | heldout == set(copies)
    (warning,) = warnings_of(TextCounts(**counters))
    assert "near copies" in warning


def test_the_near_copies_in_reuters_are_found(tmp_path, real_data):
    with gzip.open(real_data / "web/reuters/articles.jsonl.gz") as file:
        articles = list(map(json.loads, file))
    with (real_data / "web/reuters/similar-pairs.tsv").open() as file:
        pairs = [(int(a), int(b), float(value)) for a, b, value, _ in list(csv.reader(file, delimiter="\t"))[1:]]
    sketches = Sketches.of(article["text"] for article in articles)
    write_part(pa.table({"hashes": rows_of(*sketches)}), tmp_path / "sketches")
    search = NearCopies([tmp_path / "sketches"], [range(len(articles))], tmp_path)
    found = search.of_earlier_documents(0.8, lambda rows: np.ones(len(rows), bool))
    removed = {articles[row]["id"] for rows in found for row in rows}
    close = [bool({a, b} & removed) for a, b, value in pairs if value >= 0.9]
    assert np.mean(close) >= 0.95
    assert removed <= {max(a, b) for a, b, _ in pairs}
