"""Shards of other systems: against files that the real tools wrote, and against readers that are not ours."""

import io
import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tfrecord.reader import tfrecord_loader

from bert_core.errors import UserError
from corpus.formats import FORMATS
from corpus.formats.convert import Conversion, Target
from corpus.formats.describe import describe_shards
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import shards_at
from corpus.formats.tfrecord import masked_crc
from corpus.samples.masking import Masker
from corpus.shards import write_samples
from tests.support import texts
from tests.support.commands import run
from tests.support.prepared import digests, flip_byte
from tests.support.shards import ToyShards, converted, multiset, read

GOLDEN = ["lddl-128", "lddl-512-binned-masked", "hdf5-nvidia-fixed", "hdf5-mlperf-fixed", "hdf5-mlperf-varlength"]
CHECKS = ["rows", "tokens", "token_id_sum", "masked", "masked_label_sum", "random_next"]
GOOGLE = "formats/google-bert"


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return ToyShards(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def uncased(real_data):
    return Lexicon.named(str(real_data / GOOGLE / "vocab.txt"))


@pytest.mark.parametrize("name", GOLDEN)
def test_inspect_gives_every_published_check_value(real_data, tmp_path, name):
    section = (real_data / "golden/SOURCES.md").read_text().partition(f"### `{name}/`")[2].partition("\n#")[0]
    table = [[cell.strip(" `*") for cell in line.split("|")[1:-1]] for line in re.findall(r"^\| [`*].*", section, re.M)]
    vocab = real_data / GOOGLE / "vocab.txt"
    found = run("inspect", real_data / "golden" / name, "--vocab", vocab, "--json", "--home", tmp_path).json
    ours = [[Path(f["name"]).name, *(str(f[key]) for key in CHECKS), f["sha256"][:12]] for f in found["files"]]
    assert [*ours, ["Total", *(str(found[key]) for key in CHECKS), ""]] == table
    assert [file["mlperf_md5"] for file in found["files"] if "mlperf_md5" in file] == re.findall(
        r"[0-9a-f]{32}", section
    )


def test_googles_records_are_read_as_the_tfrecord_package_reads_them(real_data, uncased):
    file = real_data / GOOGLE / "tf_examples.tfrecord"
    theirs = [as_row(record) for record in tfrecord_loader(str(file), None)]
    assert (read(file, uncased).to_pylist(), len(theirs)) == (theirs, 60)


@pytest.mark.parametrize("name", [*GOLDEN, "google"])
def test_golden_rows_survive_a_trip_through_every_format(real_data, uncased, tmp_path, name):
    folder = real_data / (f"{GOOGLE}/tf_examples.tfrecord" if name == "google" else f"golden/{name}")
    rows = multiset(read(folder, uncased))
    for number, to in enumerate([*FORMATS, "native"]):
        folder = converted(folder, tmp_path / str(number), to, uncased)
        assert len(read(folder, uncased)) == rows.total()
    assert multiset(read(folder, uncased)) == rows


@pytest.mark.parametrize("to", FORMATS)
def test_a_round_trip_keeps_every_row_and_leaves_the_source_alone(toy, tmp_path, to):
    source = toy.written(tmp_path / "source", "native")
    before = digests(source)
    there = converted(source, tmp_path / "there", to, toy.lexicon, shards=4)
    back = converted(there, tmp_path / "back", "native", toy.lexicon, shards=2, bin_size=8)
    assert multiset(read(back, toy.lexicon)) == multiset(read(source, toy.lexicon))
    assert digests(source) == before
    assert len(list(there.glob("[!.]*"))) == len(shards_at(str(there)))  # some readers open every file


def as_row(features):
    """A padded row by the specification alone."""
    length, count = int(features["input_mask"].sum()), int(np.count_nonzero(features["masked_lm_positions"]))
    for name, end in {"input_ids": length, "segment_ids": length, "masked_lm_ids": count}.items():
        assert not features[name][end:].any()
    return {
        "input_ids": features["input_ids"][:length].tolist(),
        "second_segment_start": length - int(features["segment_ids"].sum()),
        "next_sentence_label": features["next_sentence_labels"].item(),
        "masked_positions": features["masked_lm_positions"][:count].tolist(),
        "masked_labels": features["masked_lm_ids"][:count].tolist(),
    }


def test_the_tfrecord_package_reads_what_we_write(toy, tmp_path):
    expected = read(toy.written(tmp_path / "native", "native", shards=1), toy.lexicon).to_pylist()
    (file,) = toy.written(tmp_path / "out", "tfrecord", shards=1, length=40, max_predictions=7).iterdir()
    records = list(tfrecord_loader(str(file), None))
    assert list(map(as_row, records)) == expected
    assert {(len(record["input_ids"]), len(record["masked_lm_ids"])) for record in records} == {(40, 7)}
    assert all((record["masked_lm_weights"] == (record["masked_lm_positions"] > 0)).all() for record in records)
    assert masked_crc(b"123456789") == 0xC78AB0E5


@pytest.mark.parametrize(
    ("to", "ids", "compression", "word"),
    [
        ("hdf5", "int32", "gzip", "training"),
        ("hdf5-mlperf", "int16", None, "part"),
        ("hdf5-varlength", "int16", None, "part"),
    ],
)
def test_h5py_finds_what_the_specification_says(toy, tmp_path, to, ids, compression, word):
    expected = read(toy.written(tmp_path / "native", "native", shards=1), toy.lexicon).to_pylist()
    (path,) = toy.written(tmp_path / "out", to, shards=1).iterdir()
    types = dict.fromkeys(["input_ids", "masked_lm_positions", "masked_lm_ids"], ids)
    types |= dict.fromkeys(["segment_ids", "next_sentence_labels", *["input_mask"] * (to != "hdf5-varlength")], "int8")
    with h5py.File(path) as file:
        assert {name: np.dtype(h5py.check_vlen_dtype(d.dtype) or d.dtype).name for name, d in file.items()} == types
        assert ({dataset.compression for dataset in file.values()}, word in path.name) == ({compression}, True)
        columns = {name: dataset[:] for name, dataset in file.items()}
    rows = [{name: values[row] for name, values in columns.items()} for row in range(len(expected))]
    assert [as_row({"input_mask": np.ones_like(row["input_ids"])} | row) for row in rows] == expected


def test_lddl_shards_have_its_schema_and_are_never_all_of_one_size(toy, tmp_path):
    rows = read(toy.folder, toy.lexicon)
    (tmp_path / "even").mkdir()
    write_samples(rows[:120], tmp_path / "even/shard-00000.parquet")
    for shards in (1, 2, 4):
        folder = converted(tmp_path / "even", tmp_path / f"even-{shards}", "lddl", toy.lexicon, shards=shards)
        sizes = json.loads((folder / ".num_samples.json").read_text())
        assert (max(sizes.values()) - min(sizes.values()), len(sizes) % shards, sum(sizes.values())) == (1, 0, 120)
        assert sizes == {file.name: pq.read_metadata(file).num_rows for file in folder.glob("shard-*")}

    binned = toy.written(tmp_path / "binned", "lddl", bin_size=8, shards=2)
    bins = sorted({int(file.name.rpartition("_")[2]) for file in binned.glob("shard-*")})
    assert bins == list(range(len(bins)))
    table = pq.read_table(binned / f"shard-0.parquet_{bins[-1]}")
    assert list(map(str, table.schema.types)) == ["string", "string", "bool", "uint16", "binary", "string", "int64"]
    for row in table.to_pylist():
        positions = np.load(io.BytesIO(row["masked_lm_positions"]))
        assert (positions.dtype, len(positions)) == (np.uint16, len(row["masked_lm_labels"].split()))
        assert row["num_tokens"] == len(f"{row['A']} {row['B']}".split()) + 3


@pytest.mark.parametrize("options", [{"mask": False}, {"bin_size": 8}])
def test_lddls_own_loader_accepts_what_we_write(toy, tmp_path, options):
    if not (python := os.environ.get("BERT_PIPELINE_TEST_LDDL")):
        pytest.skip("BERT_PIPELINE_TEST_LDDL is not set")
    folder = toy.written(tmp_path / "out", "lddl", shards=2, **options)
    peer = Path(__file__).parents[3] / "benchmarks/peers/lddl_loader.py"
    done = subprocess.run([python, peer, folder, toy.vocab, "--rows"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    theirs = json.loads(done.stdout.splitlines()[-1])["rows"]
    ours = read(folder, toy.lexicon).to_pylist()
    for row in ours:
        for position, label in zip(row.get("masked_positions", []), row.get("masked_labels", []), strict=True):
            row["input_ids"][position] = label
    assert {str(row) for row in theirs} <= {str([row["input_ids"], row["next_sentence_label"]]) for row in ours}
    assert len(theirs) >= len(ours) - len(shards_at(str(folder)))  # it drops the larger shards' last row


def test_what_a_format_cannot_hold_is_an_error_and_nothing_is_written(toy, tmp_path):
    (tmp_path / "wide").mkdir()
    write_samples(pa.table({"input_ids": [[2, 40_000, 3]]}), tmp_path / "wide/shard-00000.parquet")
    masked = toy.written(tmp_path / "masked", "native")
    cases = [
        (tmp_path / "wide", "hdf5-varlength", None, {}, "ids up to 32,767"),
        (tmp_path / "wide", "hdf5-mlperf", None, {}, "ids up to 32,767"),
        (masked, "tfrecord", None, {"max_predictions": 2}, "there are 2 slots"),
        (masked, "hdf5", None, {"length": 16}, "--length allows 16"),
        (masked, "hdf5", None, {"bin_size": 8}, "has no bins"),
        (masked, "lddl", None, {}, "--vocab"),
        (ToyShards(tmp_path / "chunks", "samples.objective=mlm").folder, "lddl", toy.lexicon, {}, "only pairs"),
    ]
    for number, (source, to, lexicon, options, message) in enumerate(cases):
        with pytest.raises(UserError, match=message):
            converted(source, tmp_path / str(number), to, lexicon, **options)
        assert not list((tmp_path / str(number)).iterdir())


@pytest.mark.parametrize("to", FORMATS)
def test_a_vocabulary_that_does_not_fit_is_refused_by_the_files_name(toy, tmp_path, to):
    folder = toy.written(tmp_path / "shards", to)
    others = [texts.VOCABULARY[:20], *([] if to == "lddl" else [["first", *texts.VOCABULARY]])]
    for number, tokens in enumerate(others):
        lexicon = Lexicon.named(str(texts.write_vocabulary(tmp_path / str(number), tokens)))
        with pytest.raises(UserError, match=f"{folder}/.* does not fit the vocabulary"):
            read(folder, lexicon)


@pytest.mark.parametrize("to", FORMATS)
def test_a_cut_off_or_emptied_file_is_refused_by_name(toy, tmp_path, to):
    victim = sorted(toy.written(tmp_path / "shards", to).glob("[!.]*"))[1]
    content = victim.read_bytes()
    for damaged in (content[:-7], content[: len(content) // 2 + 1], b"", b"\0" * 64 + content[64:]):
        victim.write_bytes(damaged)
        with pytest.raises(UserError, match=victim.name):
            read(victim.parent, toy.lexicon)


def test_any_flipped_byte_of_a_tfrecord_is_noticed(toy, tmp_path):
    (victim,) = toy.written(tmp_path / "shards", "tfrecord", shards=1).iterdir()
    content = victim.read_bytes()
    for place in [*range(12), *random.Random(0).sample(range(len(content)), 20)]:
        victim.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(UserError, match=victim.name):
            read(victim, toy.lexicon)


def test_packed_rows_and_mixed_formats_are_refused(toy, tmp_path):
    folder = toy.written(tmp_path / "shards", "hdf5-varlength")
    stranger = shutil.copy(next(toy.written(tmp_path / "other", "tfrecord").iterdir()), folder)
    with pytest.raises(UserError, match="one format"):
        shards_at(str(folder))
    Path(stranger).unlink()
    with h5py.File(packed := max(folder.iterdir()), "a") as file:
        file["packed_input_len"] = [1]
    with pytest.raises(UserError, match=f"{packed.name} holds packed sequences"):
        shards_at(str(folder))


def test_formats_are_told_by_content_and_lddls_kept_originals_are_not_read_twice(toy, tmp_path):
    for to in ("hdf5", "hdf5-varlength", "tfrecord", "lddl"):
        folder = toy.written(tmp_path / to, to)
        for number, file in enumerate(sorted(folder.iterdir())):
            file.rename(folder / f"{'.' * file.name.startswith('.')}file{number}.TXT")
        assert describe_shards(shards_at(str(folder)), toy.lexicon)["format"] == to
    folder = toy.written(tmp_path / "kept", "lddl")
    rows = len(read(folder, toy.lexicon))
    for number, shard in enumerate(sorted(folder.glob("shard-*"))):
        shutil.copy(shard, folder / f"part.{number}.parquet")
    assert len(read(folder, toy.lexicon)) == rows
    (folder / "shard-0.parquet").unlink()
    with pytest.raises(UserError, match="unfinished balancing"):
        shards_at(str(folder))


def test_the_last_word_of_a_name_tells_whether_a_shard_is_held_out(toy, tmp_path):
    shard = next(toy.written(tmp_path / "source", "hdf5").iterdir())
    (folder := tmp_path / "named").mkdir()
    for name in ("dev_corpus_training_0", "latest_0", "training_data_TEST_0"):
        shutil.copy(shard, folder / f"{name}.hdf5")
    assert [each.is_heldout for each in shards_at(str(folder))] == [False, False, True]


@pytest.mark.parametrize("to", ["native", "lddl", "hdf5", "hdf5-mlperf", "tfrecord"])
def test_convert_keeps_splits_apart(toy, tmp_path, to):
    source = toy.written(tmp_path / "source", "hdf5")
    for file, name in zip(sorted(source.iterdir()), ("wiki_dev_0", "wiki_test_0", "wiki_training_0"), strict=True):
        file.rename(source / f"{name}.hdf5")
    options = {"bin_size": 8} if to in ("native", "lddl") else {}
    shards = shards_at(str(converted(source, tmp_path / "target", to, toy.lexicon, shards=2, **options)))
    for split in ("train", "dev", "test"):
        rows = pa.concat_tables(rows for shard in shards if shard.split == split for rows in shard.read(toy.lexicon))
        assert multiset(rows) == multiset(read(source / f"*_{split}*", toy.lexicon))
    # These are the words by which other systems' trainers pick their files.
    words = ("part", "training", *[".parquet"] * (to == "lddl"))
    assert not [word for word in words for shard in shards if shard.is_heldout and word in shard.file_name]


def test_masked_and_unmasked_shards_together_are_refused_by_name(real_data, uncased, tmp_path):
    (folder := tmp_path / "mixed").mkdir()
    for name in ("lddl-128", "lddl-512-binned-masked"):
        shutil.copy(next((real_data / "golden" / name).glob("*.parquet*")), folder / f"{name}.parquet")
    with pytest.raises(UserError, match=r"masked\.parquet differs from the shards before it"):
        Conversion(shards_at(str(folder)), Target(to="native"), uncased).run(tmp_path)


def test_new_masks_fit_mlperfs_76_slots(real_data, uncased, tmp_path):
    sources, masker = shards_at(str(real_data / "golden/lddl-512-binned-masked")), Masker(uncased.vocabulary, 0.15)
    written = Conversion(sources, Target(to="hdf5-mlperf"), uncased, masker).run(tmp_path)
    assert written["padded_to"] == {"length": 512, "predictions": 76}


@pytest.mark.slow
def test_convert_and_inspect_work_on_s3_and_import_no_torch_ray_or_prefect(toy, tmp_path, s3, bucket):
    common = ["--vocab", toy.vocab, "--json", "--home", tmp_path]
    source, rows = toy.written(tmp_path / "source", "native"), len(read(toy.folder, toy.lexicon))
    for number, to in enumerate(["hdf5", "tfrecord", "lddl"]):
        command = run("convert", source, source := f"s3://{bucket}/{number}", "--to", to, *common)
        assert command.json["rows"] == rows
    inspected = run("inspect", source, *common, PYTHONPROFILEIMPORTTIME="1")
    local = describe_shards(shards_at(str(tmp_path / "source")), toy.lexicon)
    assert [inspected.json[key] for key in CHECKS] == [local[key] for key in CHECKS]
    log = inspected.stderr + "".join(file.read_text() for file in tmp_path.glob("logs/*"))
    assert {line.rpartition("|")[2].strip() for line in log.splitlines()} & {"torch", "ray", "prefect", "numpy"} == {
        "numpy"
    }
    assert "holds files already" in run("convert", toy.folder, source, "--to", "hdf5", *common).error


def test_convert_never_writes_among_other_files_and_leaves_none_after_a_failure(toy, tmp_path):
    source = toy.written(tmp_path / "source", "tfrecord")
    common = ["--to", "native", "--home", tmp_path / "home"]
    assert "lies in" in run("convert", source, source / "out", *common).error
    assert "exists already" in run("convert", source, toy.folder, *common).error
    flip_byte(max(source.iterdir()))
    assert "checksum" in run("convert", source, tmp_path / "out", *common).error
    assert not list((tmp_path / "out").iterdir())


def test_inspect_describes_a_checkpoint_and_a_run_and_changes_neither(tmp_path):
    (backup,) = (Path(__file__).parents[2] / "fixtures/version-1/backup").iterdir()
    copy = shutil.copytree(backup, tmp_path / "run")
    assert run("inspect", copy, "--json").json["name"] == backup.name
    checkpoint = copy / "checkpoints/step-00000002"
    assert re.search(r"Step +2\n", run("inspect", checkpoint).stdout)
    flip_byte(checkpoint / "model.safetensors")
    before = digests(copy)
    assert "model.safetensors fails its SHA-256" in run("inspect", checkpoint).error
    assert digests(copy) == before
