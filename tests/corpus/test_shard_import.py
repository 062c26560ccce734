import random
import shutil
import string

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core.errors import UserError
from bert_core.events import listening
from bert_core.files import files_under
from bert_core.workspace import Workspace
from bert_pipeline.plan.local_checks import check_locally
from bert_pipeline.plan.request import Request
from corpus import shard_import
from corpus.formats.lexicon import Lexicon
from corpus.samples.part_files import read_part
from corpus.samples.stored_masks import without_masks
from corpus.shard_import import import_shards
from corpus.shards import write_samples
from tests.support import texts
from tests.support.prepared import digests, phase_data, preprocess_job, tiny_settings
from tests.support.public_models import write_model
from tests.support.shards import ToyShards, converted, multiset, read


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return ToyShards(tmp_path_factory.mktemp("toy"))


def imported(root, folder, *overrides, **fields):
    settings = tiny_settings("tokenizer.source=given", *overrides)
    job = preprocess_job(root, [file for file in files_under(folder) if file.name[0] != "."], settings, **fields)
    counters = import_shards(job)
    train = pa.concat_tables(map(read_part, files_under(job.folder / "train")))
    return counters, train, pa.concat_tables(map(pq.read_table, files_under(job.folder / "heldout")))


class Unique:
    """Documents of random words, which share no passage by chance, and a cased vocabulary for them."""

    def __init__(self, root):
        draw = random.Random(0)
        words = sorted({"".join(draw.choices(string.ascii_lowercase, k=5)) for _ in range(500)})
        self.tokens = [*texts.VOCABULARY[:5], ".", *words, *map(str.upper, words), *map(str.title, words)]
        self.vocab = texts.write_vocabulary(root / "cased", self.tokens)
        self.lexicon = Lexicon.named(str(self.vocab))
        self.documents = [
            " ".join(f"{' '.join(draw.choices(words, k=10)).capitalize()}." for _ in range(8)) for _ in range(150)
        ]
        self.corpus = texts.write_corpus(root / "corpus.jsonl", self.documents)
        self.setting = f"model.init_from={self.vocab}"

    def shards(self, root, *settings):
        settings = tiny_settings(self.setting, "balance.shards=3", "samples.length=64", *settings)
        return phase_data(root, self.corpus, settings).shards.path

    def write(self, file, written):
        ids = [[2, *map(self.tokens.index, text.replace(".", " .").split()), 3] for text in written]
        file.parent.mkdir(parents=True, exist_ok=True)
        write_samples(pa.table({"input_ids": ids}), file)
        return file.parent

    def passages(self, rows):
        """Returns every run of 14 words within a segment, which is 70 letters."""
        kept = (" ".join(self.tokens[at] for at in ids[1:]) for ids in without_masks(rows)["input_ids"].to_pylist())
        segments = (part.lower().replace(".", "").split() for row in kept for part in row.split("[SEP]"))
        return {tuple(words[at : at + 14]) for words in segments for at in range(len(words) - 13)}


@pytest.fixture(scope="module")
def unique(tmp_path_factory):
    return Unique(tmp_path_factory.mktemp("unique"))


@pytest.fixture(scope="module")
def duplicated(unique, tmp_path_factory):
    return unique.shards(tmp_path_factory.mktemp("five"), "samples.duplicates=5", "samples.static_masks=true")


@pytest.mark.parametrize("to", ["native", "lddl", "hdf5", "hdf5-varlength", "tfrecord"])
def test_with_a_duplicate_factor_no_held_out_passage_is_trained_on_and_every_row_is_accounted_for(
    unique, duplicated, tmp_path, monkeypatch, to
):
    monkeypatch.setattr(shard_import, "GROUP_BYTES", 1)
    folder = converted(duplicated, tmp_path / "shards", to, unique.lexicon)
    before, rows = digests(folder), read(folder, unique.lexicon)
    counters, train, heldout = imported(tmp_path, folder, unique.setting, "samples.bin_size=8")
    assert len(unique.passages(heldout)) > 100
    assert not unique.passages(heldout) & unique.passages(train)
    assert multiset(train) <= multiset(rows)
    assert multiset(without_masks(train)) + multiset(heldout) <= multiset(without_masks(rows))
    assert (len(train), len(heldout)) == (counters["train_samples"], counters["heldout_samples"])
    assert len(train) + len(heldout) + counters["heldout_copies"] == len(rows)
    assert counters["heldout_copies"] <= 0.2 * len(rows)
    assert np.load(tmp_path / "samples/token-counts.npy").sum() == counters["train_tokens"]
    assert train["bin"].to_pylist() == [(len(ids) - 1) // 8 for ids in train["input_ids"].to_pylist()]
    assert digests(folder) == before


def test_without_copies_every_tenth_row_is_held_out_and_all_others_are_trained_on(unique, tmp_path):
    folder = unique.shards(tmp_path / "made", "samples.objective=mlm")
    rows = read(folder, unique.lexicon)
    _, train, heldout = imported(tmp_path, folder, unique.setting, "samples.objective=mlm")
    assert heldout.to_pylist() == rows.to_pylist()[::10]
    assert multiset(train) + multiset(heldout) == multiset(rows)


@pytest.mark.parametrize("name", ["wiki_test_0.parquet", "validation/shard-00000.parquet"])
def test_test_files_are_held_out_and_no_copy_of_them_is_trained_on_whatever_its_case(unique, tmp_path, name):
    short = unique.documents[0][:17]
    copies = [unique.documents[1].upper(), unique.documents[2][120:], short.upper()]
    folder = unique.write(tmp_path / "shards/wiki_training_0.parquet", [*unique.documents[10:], *copies])
    unique.write(folder / name, [short, *unique.documents[1:10]])
    counters, train, heldout = imported(tmp_path, folder, unique.setting, "samples.objective=mlm")
    assert multiset(heldout) == multiset(read(folder / name, unique.lexicon))
    assert multiset(train) == multiset(read(folder / "*training*", unique.lexicon)[:-3])
    assert counters["heldout_copies"] == 3


def test_boilerplate_is_no_copy_and_a_row_that_is_repeated_without_end_is_not_held_out(unique, tmp_path):
    notice, repeated = unique.documents[0][:121], unique.documents[1]
    written = [f"{notice} {text}" for text in unique.documents[2:]] + [repeated] * 150
    folder = unique.write(tmp_path / "shards/a.parquet", written)
    counters, train, heldout = imported(tmp_path, folder, unique.setting, "samples.objective=mlm")
    assert (len(train), len(heldout), counters["heldout_copies"]) == (283, 15, 0)
    assert not multiset(train) & multiset(heldout)


def test_decontaminate_leaves_out_the_rows_of_shards_that_quote_a_dev_text(unique, duplicated, tmp_path):
    dev = unique.documents[:3]
    quoted = unique.passages(read(unique.write(tmp_path / "dev/a.parquet", dev), unique.lexicon))
    sentences = tuple(map(str.upper, dev))
    counters, train, heldout = imported(tmp_path, duplicated, unique.setting, evaluation_sentences=sentences)
    assert quoted & unique.passages(read(duplicated, unique.lexicon))
    assert not quoted & (unique.passages(train) | unique.passages(heldout))
    assert 0 < counters["dev_rows"] < counters["rows"] / 10


@pytest.mark.parametrize("label", ["Reading shards", "Looking for copies", "Making samples"])
def test_an_import_that_broke_off_goes_on_to_the_same_files(unique, duplicated, tmp_path, monkeypatch, label):
    def break_off(event):
        if (event.label, event.done) == (label, 2):
            raise KeyboardInterrupt

    monkeypatch.setattr(shard_import, "GROUP_BYTES", 1)
    with pytest.raises(KeyboardInterrupt), listening(break_off):
        imported(tmp_path / "broken", duplicated, unique.setting)
    resumed, whole = (imported(tmp_path / name, duplicated, unique.setting)[0] for name in ("broken", "whole"))
    assert resumed == whole
    assert digests(tmp_path / "broken/samples") == digests(tmp_path / "whole/samples")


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
        check_locally(Request(settings, Workspace(tmp_path)))


def test_no_vocabulary_is_learned_from_shards(toy, tmp_path):
    model = write_model(tmp_path / "model", "distilbert")
    settings = tiny_settings(f"corpus.sources={toy.folder}", f"model.init_from={model}", "tokenizer.relearn=true")
    with pytest.raises(UserError, match="relearn can only be had from text"):
        check_locally(Request(settings, Workspace(tmp_path)))
