import pickle
import random

import numpy as np
import pyarrow as pa
import pytest

from bert_core.events import listening
from bert_core.files import json_digest
from bert_core.settings import BalanceSettings
from corpus import balance as stage
from corpus import shuffle_plan
from corpus.samples.part_files import write_part
from corpus.samples.ragged_arrays import flatten, offsets_of, rows_of, to_numpy
from corpus.shards import open_shard
from tests.support.prepared import digests


def job_of(folder, part_sizes, bins=0, **settings):
    """The job, and the rows that it is given."""
    draw = random.Random(0)
    (folder / "shards").mkdir(parents=True)
    schema = pa.schema(
        {"input_ids": pa.list_(pa.uint16()), "second_segment_start": "int32", "next_sentence_label": "int8"}
    )
    schema = schema.append(pa.field("bin", pa.int16())) if bins else schema
    parts, given = [], []
    for number, size in enumerate(part_sizes):
        rows = [
            {
                "input_ids": [len(given) + row] * draw.randint(1, 9),
                "second_segment_start": number,
                "next_sentence_label": row % 2,
                **({"bin": draw.choice(bins)} if bins else {}),
            }
            for row in range(size)
        ]
        given += rows
        parts.append(folder / f"{number}.arrow")
        rows = sorted(draw.sample(rows, size), key=lambda row: row.get("bin", 0))  # as `make_samples` leaves them
        write_part(pa.Table.from_pylist(rows, schema), parts[-1])
    tokens = sum(len(row["input_ids"]) for row in given)
    job = stage.BalanceJob(parts=parts, tokens=tokens, settings=BalanceSettings(**settings), folder=folder / "shards")
    return job, given


def balanced(folder, part_sizes, **options):
    job, given = job_of(folder, part_sizes, **options)
    counters = stage.balance(job)
    shards = [open_shard(shard).read().to_pylist() for shard in sorted(job.folder.iterdir())]
    assert counters["shard_rows"] == [len(shard) for shard in shards]
    assert sorted((row for shard in shards for row in shard), key=lambda row: row["input_ids"][0]) == given
    return given, shards


def random_case(seed):
    draw = random.Random(seed)
    return [draw.choice([0, 1, 17, 200]) for _ in range(draw.randint(0, 5))] + [draw.randint(1, 99)], draw.randint(
        1, 30
    )


@pytest.mark.parametrize("bucket_bytes", [200, 10**6])
@pytest.mark.parametrize(
    ("part_sizes", "count"),
    [([740], 4), ([3], 5), ([1], 1), ([1500, 1500], 2), ([64, 64], 128), *map(random_case, range(12))],
)
def test_shards_hold_exactly_the_same_rows_and_differ_by_at_most_one(
    tmp_path, monkeypatch, bucket_bytes, part_sizes, count
):
    monkeypatch.setattr(stage, "BUCKET_BYTES", bucket_bytes)
    _, shards = balanced(tmp_path, part_sizes, shards=count)
    assert len(shards) == count
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


@pytest.mark.parametrize(("part_sizes", "count"), [random_case(seed) for seed in range(6)])
def test_each_length_bin_has_equal_shards_of_its_own(tmp_path, monkeypatch, part_sizes, count):
    monkeypatch.setattr(stage, "BUCKET_BYTES", 800)
    balanced(tmp_path, part_sizes, bins=[0, 0, 0, 2], shards=count)
    for number in range(3):
        shards = [open_shard(file).read() for file in (tmp_path / "shards").glob(f"*-bin-{number:02}.parquet")]
        assert len(shards) == count
        assert max(map(len, shards)) - min(map(len, shards)) <= 1
        assert {value for shard in shards for value in shard["bin"].to_pylist()} <= {number}


def test_a_broken_attempt_keeps_its_finished_shards_and_ends_on_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "BUCKET_BYTES", 2000)
    whole, broken = (job_of(tmp_path / name, [300, 300], shards=4)[0] for name in ("whole", "broken"))
    stage.balance(whole)

    def break_off(event):
        if (event.label, event.done) == ("Writing shards", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), listening(break_off):
        stage.balance(broken)
    finished = {file: file.stat().st_mtime_ns for file in broken.folder.glob("*.parquet")}
    stage.balance(broken)
    assert len(finished) == 2
    assert all(file.stat().st_mtime_ns == time for file, time in finished.items())
    assert digests(broken.folder) == digests(whole.folder)


def test_the_shuffle_is_global_and_seeded_and_the_count_is_derived(tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "BUCKET_BYTES", 8000)
    monkeypatch.setattr(stage, "SHARD_TOKENS", 6000)
    _, shards = balanced(tmp_path / "a", [1000] * 4)
    order = [row["input_ids"][0] for shard in shards for row in shard]
    assert len(shards) == 4
    assert abs(np.corrcoef(order, np.arange(4000))[0, 1]) < 0.05
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.05
    assert shards == balanced(tmp_path / "b", [1000] * 4)[1] != balanced(tmp_path / "c", [1000] * 4, seed=1)[1]


def numbered_job(folder, part_sizes, bins=0, **fields):
    """A job for many parts. Each row has its own number as its only id, and its part's as its second segment."""
    (folder / "shards").mkdir(parents=True)
    parts, draw = [folder / f"{number}.arrow" for number in range(len(part_sizes))], np.random.default_rng(0)
    for number, (first, size) in enumerate(zip(offsets_of(part_sizes), part_sizes, strict=False)):
        columns = {
            "input_ids": rows_of(first + draw.permutation(size), np.ones(size, int)),
            "second_segment_start": np.full(size, number),
        }
        if bins:  # The first bin has most rows, the second none, and the last is missing from many parts.
            columns["bin"] = np.sort(draw.choice([0, 2, 3], size, p=[0.8, 0.19, 0.01]))
        write_part(pa.table(columns), parts[number])
    settings = BalanceSettings(**fields.pop("settings", {"shards": 7}))
    return stage.BalanceJob(parts=parts, tokens=sum(part_sizes), settings=settings, folder=folder / "shards", **fields)


def numbers_in(job):
    return [flatten(open_shard(file).read()["input_ids"])[0].tolist() for file in sorted(job.folder.iterdir())]


@pytest.mark.parametrize(
    ("parts", "bins", "fields", "digest"),
    [
        (100, False, {}, "d6d5302da5ac2a5b"),
        (100, True, {}, "52d68a429b9c04ac"),
        (500, False, {"draws_from_all_parts": True}, "f849a63207e3436f"),
    ],
)
def test_the_rows_are_in_the_order_that_the_first_release_gave_them(tmp_path, monkeypatch, parts, bins, fields, digest):
    monkeypatch.setattr(stage, "BUCKET_BYTES", 40_000)
    stage.balance(job := numbered_job(tmp_path, [50] * parts, bins, **fields))
    assert json_digest(numbers_in(job))[:16] == digest


@pytest.mark.parametrize("seed", range(8))
def test_blocks_of_uneven_parts_give_every_row_once_and_equal_shards(tmp_path, monkeypatch, seed):
    draw, bins = random.Random(seed), seed % 2
    monkeypatch.setattr(stage, "FEW_PARTS", 0)
    monkeypatch.setattr(shuffle_plan, "BLOCK_PARTS", draw.choice([2, 5]))
    monkeypatch.setattr(stage, "BUCKET_BYTES", draw.choice([1000, 5000, 10**6]))
    sizes, count = [draw.choice([0, 1, 17, 400]) for _ in range(30)], draw.choice([1, 3, 20])
    stage.balance(job := numbered_job(tmp_path, sizes, bins, settings={"shards": count}))
    shards = numbers_in(job)
    assert sorted(number for shard in shards for number in shard) == list(range(sum(sizes)))
    for length_bin in range(step := len(shards) // count):
        assert np.ptp(list(map(len, shards[length_bin::step]))) <= 1


@pytest.mark.parametrize("bins", [False, True])
def test_every_row_group_of_a_large_corpus_has_many_parts_from_its_start_to_its_end(tmp_path, monkeypatch, bins):
    monkeypatch.setattr(stage, "BUCKET_BYTES", 50_000)
    stage.balance(job := numbered_job(tmp_path, [400] * 320, bins, settings={"shards": 5}))
    in_order = []
    for file in sorted(job.folder.glob("*-bin-00.parquet" if bins else "*")):
        parts = to_numpy(open_shard(file).read()["second_segment_start"])
        in_order += parts.tolist()
        assert len(set(parts)) > 200
        assert np.bincount(parts // 32) / len(parts) == pytest.approx([0.1] * 10, abs=0.02)
        for group in np.split(parts, range(1024, len(parts), 1024))[:-1]:
            assert len(set(group)) >= 55
            assert np.bincount(group).max() < 0.04 * 1024
            assert np.bincount(group // 64) / 1024 == pytest.approx([0.2] * 5, abs=0.07)
            # With `duplicates=5`, five parts in a row hold the same documents.
            assert np.bincount(group % 5) / 1024 == pytest.approx([0.2] * 5, abs=0.07)
    assert abs(np.corrcoef(in_order, np.arange(len(in_order)))[0, 1]) < 0.02


@pytest.mark.parametrize("bins", [False, True])
def test_ten_times_the_parts_open_and_send_no_more_than_ten_times_as_much(tmp_path, monkeypatch, bins):
    def sizes_of_tasks(function, groups, *_, **__):
        runs.append(sum(len(bucket.parts) for group in groups for bucket in group.buckets))
        sent.append(sum(len(pickle.dumps((function, group))) for group in groups))

    runs, sent = [], []
    monkeypatch.setattr(stage, "BUCKET_BYTES", 50_000)
    monkeypatch.setattr(stage, "SHARD_TOKENS", 1000)
    monkeypatch.setattr(stage, "map_parts", sizes_of_tasks)
    for count in (100, 1000):
        stage.balance(numbered_job(tmp_path / f"{count:04}", [400] * count, bins, settings={}))
    assert runs[0] < runs[1] <= 10 * runs[0]
    assert sent[0] < sent[1] <= 10 * sent[0]


def test_a_large_corpus_gives_the_same_bytes_in_any_order_of_tasks_and_after_a_break(tmp_path, monkeypatch):
    def every_other_backwards(function, groups, *_, **__):
        for group in groups[::-2]:
            pickle.loads(pickle.dumps(function))(pickle.loads(pickle.dumps(group)))

    monkeypatch.setattr(stage, "BUCKET_BYTES", 20_000)
    whole, broken = (numbered_job(tmp_path / name, [50] * 150) for name in ("whole", "broken"))
    other_seed = numbered_job(tmp_path / "other", [50] * 150, settings={"shards": 7, "seed": 1})
    stage.balance(whole)
    stage.balance(other_seed)
    with monkeypatch.context() as patch:
        patch.setattr(stage, "map_parts", every_other_backwards)
        stage.balance(broken)
    assert len(digests(broken.folder)) == 4
    stage.balance(broken)
    assert digests(broken.folder) == digests(whole.folder) != digests(other_seed.folder)
