import random
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from corpus.samples.masking import Masker, scramble
from tests.support.prepared import plain_vocabulary

VOCABULARY = plain_vocabulary(100_000, continuing=range(50_000, 100_000))
CLS, SEP, MASK = 2, 3, 4


def random_rows(seed, count):
    """Pairs of words with one to four pieces each."""
    draw = random.Random(seed)

    def words():
        sizes = draw.choices([1, 2, 3, 4], [10, 3, 2, 1], k=draw.randint(1, 50))
        return [draw.randrange(10, 50_000) + 50_000 * bool(piece) for size in sizes for piece in range(size)]

    return [[CLS, *words(), SEP, *words(), SEP] for _ in range(count)]


def masked(masker, rows, first_seed=0):
    """For each row, the chosen positions and the row as the model sees it."""
    ids, lengths = np.concatenate(rows), np.array(list(map(len, rows)))
    seeds = scramble(np.arange(len(rows)) + first_seed)
    result = masker.mask(ids, lengths, seeds)
    assert (np.diff(np.searchsorted(result.positions, [0, *lengths.cumsum()])) <= masker.most(lengths)).all()
    restored = result.ids.copy()
    restored[result.positions] = result.labels
    assert restored.tolist() == ids.tolist()
    assert not {CLS, SEP} & set(result.labels.tolist())
    is_chosen = np.isin(np.arange(len(ids)), result.positions)
    cuts = np.cumsum(lengths)[:-1]
    return [
        (np.flatnonzero(chosen).tolist(), shown.tolist())
        for chosen, shown in zip(np.split(is_chosen, cuts), np.split(result.ids, cuts), strict=True)
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("rate", "limit"), [(0.15, None), (0.15, 5), (0.01, None), (0.99, None)])
def test_each_row_has_googles_number_of_masks(seed, rate, limit):
    rows = random_rows(seed, 60)
    counts = [len(positions) for positions, _ in masked(Masker(VOCABULARY, rate, max_predictions=limit), rows)]
    assert counts == [min(max(1, round(len(row) * rate)), limit or 999, len(row) - 3) for row in rows]


@pytest.mark.parametrize("whole_words", [False, True])
def test_of_the_chosen_tokens_80_percent_are_hidden_10_replaced_and_10_kept(whole_words):
    rows = random_rows(0, 2000)
    results = masked(Masker(VOCABULARY, 0.15, whole_words), rows)
    chosen = [(row, place, shown) for row, (places, shown) in zip(rows, results, strict=True) for place in places]
    replaced = [shown[place] for row, place, shown in chosen if shown[place] not in (MASK, row[place])]
    assert np.mean([shown[place] == MASK for _, place, shown in chosen]) == pytest.approx(0.8, abs=0.01)
    assert len(replaced) / len(chosen) == pytest.approx(0.1, abs=0.01)
    assert np.mean(replaced) == pytest.approx(50_000, rel=0.05)
    assert np.mean([place / (len(row) - 1) for row, place, _ in chosen]) == pytest.approx(0.5, abs=0.01)


def test_a_random_replacement_is_any_ordinary_token_and_never_a_special_one():
    vocabulary = replace(plain_vocabulary(12), cls=2, pad=1, sep=3, unknown=5, mask=11)
    results = masked(Masker(vocabulary, 0.99), [[CLS, *[4] * 100, SEP]] * 2000)
    shares = np.bincount([shown[place] for places, shown in results for place in places]) / 200_000
    assert shares[[1, 2, 3, 5]].tolist() == [0] * 4
    assert shares[[0, 6, 7, 8, 9, 10]].tolist() == pytest.approx([0.1 / 7] * 6, rel=0.06)
    assert shares[11] == pytest.approx(0.8, abs=0.003)


def test_every_position_is_as_likely_as_any_other():
    results = masked(Masker(VOCABULARY, 0.25), [[CLS, *range(10, 20), SEP]] * 5000)
    shares = np.bincount([place for places, _ in results for place in places])[1:] / 5000
    assert shares.tolist() == pytest.approx([0.3] * 10, abs=0.025)


@pytest.mark.parametrize("seed", range(4))
def test_whole_words_are_masked_until_no_other_fits(seed):
    rows = random_rows(seed, 60)
    for row, (places, _) in zip(rows, masked(Masker(VOCABULARY, 0.15, whole_words=True), rows), strict=True):
        word_of = np.cumsum([token < 50_000 for token in row])
        candidates = (place for place, token in enumerate(row) if token not in (CLS, SEP))
        words = [set(word) for _, word in groupby(candidates, word_of.__getitem__)]
        room = max(1, round(len(row) * 0.15)) - len(places)
        assert room >= 0
        assert all(word <= set(places) or (word.isdisjoint(places) and len(word) > room) for word in words)


@pytest.mark.parametrize("whole_words", [False, True])
def test_a_rows_masks_depend_on_its_seed_and_not_on_its_neighbours(whole_words):
    rows, masker = random_rows(0, 30), Masker(VOCABULARY, 0.15, whole_words)
    assert masked(masker, rows)[10:20] == masked(masker, rows[10:20], first_seed=10) != masked(masker, rows[10:20])
