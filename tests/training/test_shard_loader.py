from collections import Counter

import pytest
import torch

from bert_core.errors import UserError
from tests.support.shards import ToyShards, read
from training.shard_loader import ShardLoader


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return ToyShards(tmp_path_factory.mktemp("toy"))


def rows_in(batches):
    for batch in batches:
        for row in range(len(batch["input_ids"])):
            length, labels = int(batch["attention_mask"][row].sum()), batch["labels"][row]
            yield {
                "input_ids": batch["input_ids"][row, :length].tolist(),
                "second_segment_start": length - int(batch["token_type_ids"][row].sum()),
                "next_sentence_label": int(batch["next_sentence_labels"][row]),
                "masked_positions": (labels != -1).nonzero().flatten().tolist(),
                "masked_labels": labels[labels != -1].tolist(),
            }


@pytest.mark.parametrize("to", ["native", "lddl", "hdf5", "hdf5-varlength", "tfrecord"])
def test_an_epoch_holds_every_row_once_under_lddls_keys(toy, tmp_path, to):
    folder = toy.written(tmp_path / "shards", to)
    batches = list(loader := ShardLoader(folder, toy.vocab, 16, shuffle_rows=50))
    assert Counter(map(str, rows_in(batches))) == Counter(map(str, read(folder, toy.lexicon).to_pylist()))
    assert len(batches) == len(loader)
    for batch in batches:
        assert list(batch) == ["input_ids", "token_type_ids", "attention_mask", "labels", "next_sentence_labels"]
        assert {values.dtype for values in batch.values()} == {torch.int64}
        assert batch["input_ids"].shape[1] == -(-int(batch["attention_mask"].sum(1).max()) // 8) * 8
        assert not batch["input_ids"][batch["attention_mask"] == 0].any()


@pytest.mark.parametrize("to", ["native", "lddl"])
def test_all_ranks_are_in_the_same_bin_at_each_step_and_share_no_row(toy, tmp_path, to):
    folder = toy.written(tmp_path / "shards", to, bin_size=8, shards=2)
    ranks = [list(ShardLoader(folder, toy.vocab, 4, rank=rank, world_size=3, shuffle_rows=10)) for rank in range(3)]
    steps = [
        {(int(length) - 1) // 8 for batch in step for length in batch["attention_mask"].sum(1)}
        for step in zip(*ranks, strict=True)
    ]
    assert {len(bins) for bins in steps} == {1}
    assert len(set().union(*steps)) > 1
    stored = Counter(map(str, read(folder, toy.lexicon).drop_columns("bin").to_pylist()))
    seen = Counter(str(row) for batches in ranks for row in rows_in(batches))
    assert seen <= stored
    assert stored.total() - seen.total() <= 2 * 4  # fewer than the ranks, in each bin


def test_epochs_differ_and_any_can_be_started_at(toy):
    loader = ShardLoader(toy.folder, toy.vocab)
    first, second = list(rows_in(loader)), list(rows_in(loader))
    assert first != second == list(rows_in(ShardLoader(toy.folder, toy.vocab, start_epoch=1)))
    share = sum(len(row["masked_labels"]) for row in first) / sum(len(row["input_ids"]) for row in first)
    assert share == pytest.approx(0.15, abs=0.01)
    with pytest.raises(UserError, match="too few rows"):
        ShardLoader(toy.folder, toy.vocab, world_size=10_000)
