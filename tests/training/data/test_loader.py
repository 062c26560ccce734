import numpy as np
import pyarrow as pa
import pytest
import torch

from corpus import shards
from corpus.samples.masking import Masker
from tests.support.prepared import plain_vocabulary
from training.data import loader
from training.data.batch import IGNORED, Capacity
from training.data.dealing import deal, tightest_capacity
from training.data.loader import MaskedSteps, SampleStream
from training.engine.ranks import Ranks

VOCABULARY = plain_vocabulary(100_000, continuing=range(11, 300, 2))
ROWS = 300
CPU = torch.device("cpu")


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Three shards, one of them empty, in many row groups and windows. A row's tokens all name the row."""
    monkeypatch.setattr(shards, "ROW_GROUP_ROWS", 16)
    monkeypatch.setattr(loader, "WINDOW_ROW_GROUPS", 4)
    table = pa.table([[[2, *[10 + row] * (1 + row * 7 % 120), 3] for row in range(ROWS)]], ["input_ids"])
    paths = [tmp_path / f"{number}.parquet" for number in range(3)]
    for path, part in zip(paths, [table[:170], table[:0], table[170:]], strict=True):
        shards.write_samples(part, path)
    return paths


def names(rows):
    return [ids[1] - 10 for ids in rows["input_ids"].to_pylist()]


def real_sequences(batch):
    """With their labels, negated, and as the model sees them. Filler and stand-ins have no labels."""
    is_real = batch.masked_labels != IGNORED
    ids = batch.input_ids.index_put((batch.masked_positions[is_real],), -batch.masked_labels[is_real])
    pairs = zip(ids.split(batch.lengths), batch.input_ids.split(batch.lengths), strict=True)
    return [(labelled.tolist(), shown.tolist()) for labelled, shown in pairs if labelled.min() < 0]


def sequences(step):
    return [sequence for batch in step.micro_batches for sequence in real_sequences(batch)]


def test_each_epoch_has_every_row_once_in_a_new_order_with_new_masks(files):
    rows = SampleStream(files, seed=0).take(0, 2 * ROWS)
    first, second = names(rows[:ROWS]), names(rows[ROWS:])
    assert sorted(first) == sorted(second) == list(range(ROWS))
    assert second != first != names(SampleStream(files, seed=1).take(0, ROWS))
    assert len(set(rows["mask_seed"].to_pylist())) == 2 * ROWS


@pytest.mark.parametrize("start", [5, ROWS - 3, ROWS, ROWS + 100])
def test_a_jump_gives_what_reading_from_the_start_gives(files, start):
    assert SampleStream(files, 0).take(start, 90) == SampleStream(files, 0).take(0, start + 90)[start:]


@pytest.mark.parametrize(("workers", "micro_batch_tokens"), [(1, 50), (2, 300), (3, 10**6), (25, 200)])
@pytest.mark.parametrize("whole_words", [False, True])
@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_any_split_of_a_batch_holds_the_same_masked_sequences(
    files, workers, micro_batch_tokens, whole_words, fixed_shapes
):
    stream, masker = SampleStream(files, 0), Masker(VOCABULARY, 0.15, whole_words)
    loaders = [MaskedSteps(masker, Ranks(CPU, rank, workers), Capacity(micro_batch_tokens)) for rank in range(workers)]
    if fixed_shapes:
        loaders = [each.in_fixed_shapes(stream.take(0, ROWS), 20) for each in loaders]
    capacity = loaders[0].capacity
    for rows in (stream.take(start, 20) for start in range(0, 100, 20)):
        whole, steps = MaskedSteps(masker, Ranks(CPU), Capacity(10**6))(rows), [load(rows) for load in loaders]
        batches = [batch for step in steps for batch in step.micro_batches]
        assert sorted(ids for step in steps for ids in sequences(step)) == sorted(sequences(whole))
        assert sum(step.targets[0] for step in steps) == len(whole.micro_batches[0].masked_labels)
        assert len({len(step.micro_batches) for step in steps}) == 1
        assert all(sum(batch.lengths) <= capacity.tokens or len(batch.lengths) == 1 for batch in batches)
        if fixed_shapes:
            assert {(len(b.input_ids), len(b.masked_labels), len(b.first_positions)) for b in batches} == {capacity}


@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 256), (8, 2048), (3, 1000)])
def test_ranks_get_equal_loads_in_micro_batches_that_are_nearly_full(ranks, batch_size):
    draw = np.random.default_rng(0)

    def needs(count):
        lengths = np.minimum(512, draw.integers(10, 1500, count))
        return np.stack([lengths, np.rint(0.15 * lengths), np.ones(count)])

    capacity, real, offered = tightest_capacity(needs(8192), batch_size, ranks, 32768), 0, 0
    for batch in (needs(batch_size) for _ in range(100)):
        dealt = [deal(batch, capacity, rank, ranks) for rank in range(ranks)]
        loads = [batch[0, np.concatenate(parts)].sum() for parts in dealt]
        assert max(loads) < 1.01 * min(loads)
        real, offered = real + sum(loads), offered + ranks * len(dealt[0]) * capacity.tokens
    assert capacity.tokens <= 32768
    assert real / offered > 0.92


def test_a_jump_reads_one_window_however_far_it_goes(files, monkeypatch):
    stream, opened = SampleStream(files, 0), []
    monkeypatch.setattr(loader, "open_shard", lambda path: opened.append(path) or shards.open_shard(path))
    stream.take(10**6 * ROWS, 1)
    assert len(opened) == loader.WINDOW_ROW_GROUPS


def test_stored_masks_are_used_as_they_are(tmp_path):
    columns = {"input_ids": [[2, 4, 11, 3], [2, 12, 4, 4, 3]], "masked_positions": [[1], [2, 3]]}
    table = pa.table(columns | {"masked_labels": [[20], [21, 22]]})
    shards.write_samples(table, tmp_path / "shard.parquet")
    step = MaskedSteps(Masker(VOCABULARY, 0.9), Ranks(CPU), Capacity(100))(
        SampleStream([tmp_path / "shard.parquet"], 0).take(0, 2)
    )
    (batch,) = step.micro_batches
    assert step.targets.tolist() == [3, 0]
    assert batch.input_ids[batch.masked_positions].tolist() == [4, 4, 4]
    restored = batch.input_ids.index_put((batch.masked_positions,), batch.masked_labels).split(batch.lengths)
    assert sorted(ids.tolist() for ids in restored) == [[2, 12, 21, 22, 3], [2, 20, 11, 3]]


@pytest.mark.parametrize("start", [0, 50, ROWS - 30])
def test_a_rank_copies_only_its_own_rows_and_gets_the_same_batches(files, start, monkeypatch):
    stream, copied = SampleStream(files, 0), []
    load = MaskedSteps(Masker(VOCABULARY, 0.15), Ranks(CPU, 3, 10), Capacity(300))
    expected = load(stream.take(start, 100))
    take = loader.Selection.take
    monkeypatch.setattr(loader.Selection, "take", lambda self, rows: copied.extend(rows) or take(self, rows))
    step = load(stream.select(start, 100))
    assert len(stream.select(start, 100).pieces) > 1
    assert 8 <= len(copied) <= 12
    assert sequences(step) == sequences(expected)
    assert step.lengths.tolist() == expected.lengths.tolist()
