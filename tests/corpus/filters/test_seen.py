"""Which held-out samples are new to an earlier model, and which old documents a night replays."""

import random

import numpy as np
import pyarrow.parquet as pq
import pytest

from corpus.filters import seen
from corpus.filters.seen import NOTHING, SEEN, SketchJob, joined, write_unseen
from corpus.preprocess import preprocess
from corpus.samples.part_files import read_part, write_part
from tests.support import texts
from tests.support.prepared import preprocess_job, tiny_settings


def documents(count, seed=0, words=28, footer=()):
    """Each fits one sample, and shares no passage with another but for the footer."""
    draw = random.Random(seed)
    return [(*draw.choices(texts.WORDS, k=words), *footer) for _ in range(count)]


def words_of(table):
    return {tuple(texts.VOCABULARY[token] for token in row[1:-1]) for row in table["input_ids"].to_pylist()}


class Night:
    def __init__(self, root, name, corpus, *overrides, **fields):
        file = texts.write_corpus(root / f"{name}.jsonl", [" ".join(each) for each in corpus])
        self.folder = root / name
        preprocess(preprocess_job(root, [file], tiny_settings("samples.objective=mlm", *overrides), name, **fields))
        self.parts, self.heldout_files = (sorted((self.folder / each).iterdir()) for each in ("train", "heldout"))
        self.trained = set().union(*(words_of(read_part(part)) for part in self.parts))
        self.heldout = words_of(pq.read_table(self.folder / "heldout"))
        SketchJob(parts=self.parts, folder=self.folder).run()
        self.sketch = np.load(self.folder / SEEN)

    def unseen_by(self, sketch):
        (folder := self.folder / "unseen").mkdir()
        self.counters = write_unseen(self.heldout_files, self.sketch, sketch, folder)
        return words_of(pq.read_table(folder))


@pytest.mark.parametrize("overrides", [[], ["samples.static_masks=true"]])
def test_what_a_raised_fraction_adds_is_left_out(tmp_path, overrides):
    before = Night(tmp_path, "before", documents(1000), "corpus.heldout_fraction=0.02", *overrides)
    after = Night(tmp_path, "after", documents(1000) + documents(100, seed=1), "corpus.heldout_fraction=0.1")
    new = after.heldout & set(documents(100, seed=1))
    assert len(after.heldout) > 3 * len(before.heldout)
    assert after.unseen_by(before.sketch) == before.heldout | new != before.heldout


def test_an_edited_document_that_changes_sides_is_left_out(tmp_path):
    originals = {("the", *each[:14], "market", *each[15:]): each for each in documents(500)}
    before, after = Night(tmp_path, "before", originals.values()), Night(tmp_path, "after", originals)
    stayed = {each for each in after.heldout if originals[each] in before.heldout}
    assert len(after.heldout) > 2 * len(stayed) > 0
    assert after.unseen_by(before.sketch) == stayed


@pytest.mark.parametrize(("words", "footer"), [(10, texts.WORDS[:20]), (4, ())])
def test_boilerplate_and_short_documents_do_not_mislead(tmp_path, words, footer):
    corpus = documents(500, words=words, footer=footer)
    before = Night(tmp_path, "before", corpus)
    after = Night(tmp_path, "after", corpus, "corpus.heldout_fraction=0.3")
    unseen = after.unseen_by(before.sketch)
    assert unseen <= before.heldout
    assert len(unseen) > 0.9 * len(before.heldout)


def test_a_sketch_of_a_large_corpus_is_bounded_and_vouches_only_for_what_it_can_check(tmp_path, monkeypatch):
    monkeypatch.setattr(seen, "SKETCH_HASHES", 1000)
    before = Night(tmp_path, "before", documents(2000))
    after = Night(tmp_path, "after", documents(2000), "corpus.heldout_fraction=0.3")
    assert len(before.sketch) == len(joined(before.sketch, after.sketch, NOTHING)) == 1000
    assert set() < after.unseen_by(before.sketch) < before.heldout


def test_all_samples_serve_if_none_is_unseen(tmp_path):
    after = Night(tmp_path, "after", documents(200))
    write_part(pq.read_table(after.folder / "heldout"), tmp_path / "heldout.arrow")
    SketchJob(parts=[tmp_path / "heldout.arrow"], folder=tmp_path).run()
    assert after.unseen_by(np.load(tmp_path / SEEN)) == after.heldout
    assert after.counters == {"samples": len(after.heldout), "unseen": 0}


def test_four_rotations_of_a_quarter_replay_each_document_once(tmp_path):
    corpus = documents(400)
    whole = Night(tmp_path, "whole", corpus)
    nights = [Night(tmp_path, f"night-{n}", corpus, "corpus.weights=[0.25]", rotation=n) for n in range(5)]
    assert sorted(each for night in nights[:4] for each in night.trained) == sorted(whole.trained)
    assert nights[4].trained == nights[0].trained
    assert all(night.heldout == whole.heldout for night in nights)
