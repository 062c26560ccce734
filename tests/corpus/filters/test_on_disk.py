from itertools import pairwise

import numpy as np
import pytest

from corpus.filters import on_disk
from corpus.filters.on_disk import DiskArray, in_key_order

KEYS = {
    "hashes": lambda rng: rng.integers(2**64, size=5000, dtype=np.uint64),
    "few small keys": lambda rng: rng.integers(200, size=5000).astype(np.uint64),
    "one key has most": lambda rng: rng.integers(2**64, size=5000, dtype=np.uint64) * (rng.random(5000) < 0.2),
    "the extremes": lambda rng: rng.choice(np.array([0, 1, 2**64 - 2, 2**64 - 1], np.uint64), 5000),
}


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_records_are_sorted_stably_in_batches_that_fit_and_only_a_crowded_key_is_split(tmp_path, monkeypatch, keys):
    monkeypatch.setattr(on_disk, "RECORDS_IN_MEMORY", 100)
    monkeypatch.setattr(on_disk, "MOST_OPEN_FILES", 8)
    records = np.column_stack([keys(np.random.default_rng(0)), np.arange(5000, dtype=np.uint64)])
    batches = list(in_key_order([records[:0], *np.array_split(records, 7)], tmp_path))
    assert np.concatenate(batches).tolist() == sorted(records.tolist())
    assert max(map(len, batches)) <= 100
    split = [first[-1, 0] for first, second in pairwise(batches) if first[-1, 0] == second[0, 0]]
    assert all((records[:, 0] == key).sum() > 100 for key in split)
    assert not list(tmp_path.iterdir())


def test_no_records_give_no_batch(tmp_path):
    assert not list(in_key_order([np.zeros((0, 2), np.uint64)], tmp_path))


def test_an_array_on_disk_behaves_like_one_in_memory(tmp_path):
    expected = np.arange(10, dtype=np.uint64) << np.uint64(60)
    array = DiskArray.written(tmp_path / "array", expected.dtype, np.split(expected, [3, 3]))
    array.put(np.array([7, 2]), np.array([2**64 - 1, 5], np.uint64))
    array.put(np.array([0]), 9)
    array.write(range(4, 6), np.array([1, 2]))
    expected[[7, 2, 0, 4, 5]] = np.array([2**64 - 1, 5, 9, 1, 2], np.uint64)
    assert array.read(range(1, 10)).tolist() == expected[1:].tolist()
    assert array.take(np.array([9, 0, 9, 7])).tolist() == expected[[9, 0, 9, 7]].tolist()
