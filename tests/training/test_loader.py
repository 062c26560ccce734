import pyarrow as pa
import pytest
import torch

from corpus import shards
from corpus.masking import Masker
from tests.support.prepared import plain_vocabulary
from training import loader
from training.loader import MaskedSteps, SampleStream
from training.ranks import Ranks

VOCABULARY = plain_vocabulary(100_000, continuing=range(11, 300, 2))
ROWS = 300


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


def sequences(step):
    return (
        [] if step.idle else [tuple(ids.tolist()) for b in step.micro_batches for ids in b.input_ids.split(b.lengths)]
    )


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
def test_any_split_of_a_batch_holds_the_same_masked_sequences(files, workers, micro_batch_tokens, whole_words):
    rows, masker, cpu = SampleStream(files, 0).take(0, 20), Masker(VOCABULARY, 0.15, whole_words), torch.device("cpu")
    whole = MaskedSteps(masker, Ranks(cpu), 10**6)(rows)
    steps = [MaskedSteps(masker, Ranks(cpu, rank, workers), micro_batch_tokens)(rows) for rank in range(workers)]
    batches = [batch for step in steps if not step.idle for batch in step.micro_batches]
    assert sorted(ids for step in steps for ids in sequences(step)) == sorted(sequences(whole))
    assert {step.masked for step in steps} == {sum(len(batch.masked_labels) for batch in batches)}
    assert all(sum(batch.lengths) <= micro_batch_tokens or len(batch.lengths) == 1 for batch in batches)


def test_stored_masks_are_used_as_they_are(tmp_path):
    columns = {"input_ids": [[2, 4, 11, 3], [2, 12, 4, 4, 3]], "masked_positions": [[1], [2, 3]]}
    table = pa.table(columns | {"masked_labels": [[20], [21, 22]]})
    shards.write_samples(table, tmp_path / "shard.parquet")
    step = MaskedSteps(Masker(VOCABULARY, 0.9), Ranks(torch.device("cpu")), 100)(
        SampleStream([tmp_path / "shard.parquet"], 0).take(0, 2)
    )
    (batch,) = step.micro_batches
    assert step.masked == 3
    assert batch.input_ids[batch.masked_positions].tolist() == [4, 4, 4]
    restored = batch.input_ids.index_put((batch.masked_positions,), batch.masked_labels).split(batch.lengths)
    assert sorted(ids.tolist() for ids in restored) == [[2, 12, 21, 22, 3], [2, 20, 11, 3]]
