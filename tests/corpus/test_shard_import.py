import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core.errors import UserError
from bert_core.files import files_under
from bert_core.workspace import Workspace
from corpus import shard_import
from corpus.parts import read_part
from corpus.shard_import import import_shards
from corpus.stored_masks import without_masks
from tasks.local_checks import check_locally
from tests.support import texts
from tests.support.prepared import digests, preprocess_job, tiny_settings
from tests.support.shards import ToyShards, multiset, read


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return ToyShards(tmp_path_factory.mktemp("toy"))


def imported(root, folder, *overrides):
    settings = tiny_settings("tokenizer.source=given", *overrides)
    job = preprocess_job(root, sorted(folder.glob("[!.]*")), settings)
    counters = import_shards(job)
    train = pa.concat_tables(map(read_part, files_under(job.folder / "train")))
    return counters, train, pa.concat_tables(map(pq.read_table, files_under(job.folder / "heldout")))


@pytest.mark.parametrize("to", ["native", "lddl", "hdf5", "hdf5-varlength", "tfrecord"])
def test_every_row_is_trained_on_with_its_masks_or_held_out(toy, tmp_path, monkeypatch, to):
    monkeypatch.setattr(shard_import, "GROUP_BYTES", 1)
    folder = toy.written(tmp_path / "shards", to)
    before, rows = digests(folder), read(folder, toy.lexicon)
    counters, train, heldout = imported(tmp_path, folder, "samples.bin_size=8")
    assert multiset(train) <= multiset(rows)
    assert multiset(without_masks(train)) + multiset(heldout) == multiset(without_masks(rows))
    assert len(heldout) == counters["heldout_samples"] == pytest.approx(len(rows) / 10, abs=3)
    assert np.load(tmp_path / "samples/token-counts.npy").sum() == counters["train_tokens"]
    assert train["bin"].to_pylist() == [(len(ids) - 1) // 8 for ids in train["input_ids"].to_pylist()]
    assert digests(folder) == before


def test_test_files_are_held_out_and_never_trained_on(toy, tmp_path):
    folder = toy.written(tmp_path / "shards", "hdf5")
    test_file = max(folder.iterdir()).rename(folder / "wiki_test_0.hdf5")
    _, train, heldout = imported(tmp_path, folder)
    assert multiset(heldout) == multiset(without_masks(read(test_file, toy.lexicon)))
    assert multiset(train) == multiset(read(folder / "*training*", toy.lexicon))


def test_shards_with_no_masks_get_them_in_training_and_a_mix_is_refused(toy, tmp_path):
    folder = toy.written(tmp_path / "shards", "hdf5", mask=False)
    assert imported(tmp_path / "a", folder, "samples.objective=mlm")[1].column_names == ["input_ids"]
    shutil.copy(max(toy.written(tmp_path / "masked", "hdf5").iterdir()), folder / "zz.hdf5")
    with pytest.raises(UserError, match=r"zz\.hdf5 has stored masks, unlike"):
        imported(tmp_path / "b", folder)


def test_shards_and_text_do_not_mix(toy, tmp_path):
    folder = toy.written(tmp_path / "shards", "lddl")
    texts.write_corpus(folder / "text.jsonl", texts.documents(5))
    with pytest.raises(UserError, match="Give shards or text"):
        imported(tmp_path, folder, "corpus.sources=[a, b]")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("tokenizer.source=null", "--tokenizer"),
        ("corpus.max_documents=5", "max_documents can only be had from text"),
        ("phase2.length=64", "later phase"),
    ],
)
def test_what_only_text_could_give_is_refused_at_the_start(toy, tmp_path, setting, message):
    settings = tiny_settings(f"corpus.sources={toy.folder}", f"tokenizer.source={toy.vocab}", setting)
    with pytest.raises(UserError, match=message):
        check_locally(settings, Workspace(tmp_path))
