import numpy as np
import pyarrow as pa
import pytest
import torch

from corpus import shards
from corpus.tokenizer import Vocabulary
from training import loader
from training.loader import MaskedSteps, SampleStream
from training.masking import Masker
from training.ranks import Ranks

VOCABULARY = Vocabulary(size=100_000, pad=0, unknown=1, cls=2, sep=3, mask=4)
ROWS = 300


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Three shards, one of them empty, in many row groups and windows. A row's tokens all name the row."""
    monkeypatch.setattr(shards, "ROW_GROUP_ROWS", 16)
    monkeypatch.setattr(loader, "WINDOW_ROW_GROUPS", 4)
    table = pa.table([[[2, *[10 + row] * (1 + row * 7 % 120), 3] for row in range(ROWS)]], shards.CHUNK_SCHEMA)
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
def test_any_split_of_a_batch_holds_the_same_masked_sequences(files, workers, micro_batch_tokens):
    rows, masker, cpu = SampleStream(files, 0).take(0, 20), Masker(VOCABULARY, 0.15), torch.device("cpu")
    whole = MaskedSteps(masker, Ranks(cpu), 10**6)(rows)
    steps = [MaskedSteps(masker, Ranks(cpu, rank, workers), micro_batch_tokens)(rows) for rank in range(workers)]
    batches = [batch for step in steps if not step.idle for batch in step.micro_batches]
    assert sorted(ids for step in steps for ids in sequences(step)) == sorted(sequences(whole))
    assert {step.masked for step in steps} == {sum(len(batch.masked_labels) for batch in batches)}
    assert all(sum(batch.lengths) <= micro_batch_tokens or len(batch.lengths) == 1 for batch in batches)


def test_masks_follow_berts_rules(files):
    rows = SampleStream(files, 0).take(0, 10 * ROWS)
    batch = Masker(VOCABULARY, 0.15).mask(rows)
    original = torch.tensor([token for ids in rows["input_ids"].to_pylist() for token in ids])
    shown = batch.input_ids[batch.masked_positions]

    assert torch.equal(original[batch.masked_positions], batch.masked_labels)
    assert torch.equal(batch.input_ids.index_put((batch.masked_positions,), batch.masked_labels), original)
    assert batch.masked_labels.min() >= 10
    per_row = np.diff(np.searchsorted(batch.masked_positions.numpy(), batch.boundaries.numpy()))
    assert per_row.tolist() == [max(1, round(length * 0.15)) for length in batch.lengths]
    assert (shown == VOCABULARY.mask).float().mean() == pytest.approx(0.8, abs=0.01)
    assert (shown == batch.masked_labels).float().mean() == pytest.approx(0.1, abs=0.01)
    relative = batch.position_ids / torch.tensor(batch.lengths).sub(1).repeat_interleave(torch.tensor(batch.lengths))
    assert relative[batch.masked_positions].mean() == pytest.approx(0.5, abs=0.01)
