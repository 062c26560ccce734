import random

import pyarrow as pa
import pytest

from bert_core.files import json_digest
from bert_core.settings import SampleSettings
from corpus.samples.chunks_and_pairs import make_samples
from corpus.samples.masking import Masker
from corpus.samples.stored_masks import with_masks
from tests.support.prepared import plain_vocabulary

VOCABULARY = plain_vocabulary(5)


def numbered_documents(seed, count, sentences=(1, 30), tokens=(1, 25)):
    """A token's id tells its document (the ten thousands) and its place in it."""
    draw = random.Random(seed)
    lengths = [[draw.randint(*tokens) for _ in range(draw.randint(*sentences))] for _ in range(count)]
    ids = [[10_000 * (number + 1) + place for place in range(sum(each))] for number, each in enumerate(lengths)]
    return pa.table({"ids": ids, "sentence_lengths": lengths})


def pairs_of(documents, seed="0", **settings):
    samples = make_samples(documents, SampleSettings(objective="mlm-nsp", **settings), VOCABULARY, seed)
    pairs = []
    for row in samples.table.to_pylist():
        ids, second = row["input_ids"], row["second_segment_start"]
        assert (ids[0], ids[second - 1], ids[-1]) == (2, 3, 3)
        pairs.append((ids[1 : second - 1], ids[second:-1], row["next_sentence_label"]))
    return pairs, samples.dropped_tokens


@pytest.mark.parametrize("seed", range(5))
def test_chunks_keep_every_token_in_order_within_its_document(seed):
    documents = numbered_documents(seed, 30)
    rows = make_samples(documents, SampleSettings(length=16), VOCABULARY, "").table["input_ids"].to_pylist()
    assert all((row[0], row[-1]) == (2, 3) and 3 <= len(row) <= 16 and row[-2] - row[1] == len(row) - 3 for row in rows)
    assert rows != sorted(rows)
    assert [token for row in sorted(rows) for token in row[1:-1]] == [
        token for ids in documents["ids"].to_pylist() for token in ids
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("length", [8, 33, 128])
def test_pairs_fit_are_labelled_truly_and_account_for_every_token(seed, length):
    documents = numbered_documents(seed, 30)
    pairs, dropped = pairs_of(documents, length=length)
    for first, second, is_random in pairs:
        assert first
        assert second
        assert len(first) + len(second) + 3 <= length
        assert all(span == list(range(span[0], span[-1] + 1)) for span in (first, second))
        assert is_random == (first[0] // 10_000 != second[0] // 10_000)
        assert is_random or second[0] > first[-1]
    used = sum(len(first) + (0 if is_random else len(second)) for first, second, is_random in pairs)
    assert used + dropped == sum(map(len, documents["ids"].to_pylist()))


def test_about_half_of_the_pairs_are_random_and_the_seed_decides_which():
    documents = numbered_documents(0, 100, sentences=(100, 200), tokens=(5, 15))
    pairs, _ = pairs_of(documents, short_probability=0)
    assert 0.47 < sum(is_random for *_, is_random in pairs) / len(pairs) < 0.55
    assert pairs == pairs_of(documents, short_probability=0)[0] != pairs_of(documents, "1", short_probability=0)[0]


def test_a_single_document_gives_no_pair_a_false_label():
    pairs, _ = pairs_of(numbered_documents(0, 1, sentences=(50, 50)))
    assert {is_random for *_, is_random in pairs} == {0}


def test_documents_of_one_sentence_give_random_pairs():
    pairs, _ = pairs_of(numbered_documents(0, 10, sentences=(1, 1)))
    assert [is_random for *_, is_random in pairs] == [1] * 10


def test_a_share_of_the_documents_aims_at_short_pairs():
    documents = numbered_documents(0, 400, sentences=(200, 200), tokens=(2, 2))
    pairs, _ = pairs_of(documents, short_probability=0.25)
    longest = {}
    for first, second, _ in pairs:
        longest[first[0] // 10_000] = max(longest.get(first[0] // 10_000, 0), len(first) + len(second))
    assert 0.19 < sum(length < 125 for length in longest.values()) / 400 < 0.31


@pytest.mark.parametrize(("whole_words", "digest"), [(False, "02eff5036b434547"), (True, "4ebb02ee4bcf1560")])
def test_pairs_and_stored_masks_are_those_of_the_first_release(whole_words, digest):
    """A restored run makes its samples again, and its checkpoints fit no others."""
    vocabulary = plain_vocabulary(500_000, continuing=range(7, 500_000, 3))
    settings = SampleSettings(objective="mlm-nsp", length=64, bin_size=16)
    samples = make_samples(numbered_documents(0, 40), settings, vocabulary, "0").table
    assert json_digest(with_masks(samples, Masker(vocabulary, 0.15, whole_words), 1).to_pylist())[:16] == digest
