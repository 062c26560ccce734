import random

import numpy as np
import pyarrow as pa
import pytest

from bert_core.events import listening
from bert_core.settings import BalanceSettings
from corpus import balance as stage
from corpus.samples.part_files import write_part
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
