import random

import numpy as np
import pyarrow as pa
import pytest

from bert_core.settings import BalanceSettings
from corpus import balance as stage
from corpus.shards import PAIR_SCHEMA, open_shard, write_samples


def balanced(folder, part_sizes, **settings):
    draw = random.Random(0)
    (folder / "shards").mkdir(parents=True)
    parts, given = [], []
    for number, size in enumerate(part_sizes):
        rows = [
            {
                "input_ids": [len(given) + row] * draw.randint(1, 9),
                "second_segment_start": number,
                "next_sentence_label": row % 2,
            }
            for row in range(size)
        ]
        given += rows
        parts.append(folder / f"{number}.parquet")
        write_samples(pa.Table.from_pylist(rows, PAIR_SCHEMA), parts[-1])
    tokens = sum(len(row["input_ids"]) for row in given)
    counters = stage.balance(parts, tokens, BalanceSettings(**settings), folder / "shards")
    shards = [open_shard(shard).read().to_pylist() for shard in sorted((folder / "shards").iterdir())]
    assert counters["shard_rows"] == [len(shard) for shard in shards]
    return given, shards


@pytest.mark.parametrize("bucket_tokens", [50, 10**6])
@pytest.mark.parametrize(
    ("part_sizes", "count"), [([740], 4), ([10, 0, 91, 3], 7), ([3], 5), ([1], 1), ([1500, 1500], 2), ([64, 64], 128)]
)
def test_shards_hold_exactly_the_same_rows_and_differ_by_at_most_one(
    tmp_path, monkeypatch, bucket_tokens, part_sizes, count
):
    monkeypatch.setattr(stage, "BUCKET_TOKENS", bucket_tokens)
    given, shards = balanced(tmp_path, part_sizes, shards=count)
    assert len(shards) == count
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
    assert sorted((row for shard in shards for row in shard), key=lambda row: row["input_ids"][0]) == given


def test_the_shuffle_is_global_and_seeded_and_the_count_is_derived(tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "BUCKET_TOKENS", 2000)
    monkeypatch.setattr(stage, "SHARD_TOKENS", 6000)
    _, shards = balanced(tmp_path / "a", [1000] * 4)
    order = [row["input_ids"][0] for shard in shards for row in shard]
    assert len(shards) == 4
    assert abs(np.corrcoef(order, np.arange(4000))[0, 1]) < 0.05
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.05
    assert shards == balanced(tmp_path / "b", [1000] * 4)[1] != balanced(tmp_path / "c", [1000] * 4, seed=1)[1]
