"""The CPU's own attention and masked-LM loss, held against plain statements of the same mathematics."""

import random

import pyarrow as pa
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy, linear
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from tests.support.models import in_small_blocks
from tests.support.training import CPU
from training.data.batch import IGNORED, Batch
from training.devices.self_checks import attention_error
from training.model.kernels import tiled_attention, tiles, word_loss
from training.model.kernels.attention import Attention
from training.model.kernels.tiled_attention import TiledAttention
from training.model.kernels.tiles import Tiling
from training.model.kernels.word_loss import WordLoss
from training.model.sizes import ModelShape
from training.objectives.heads import Pretrainer


def batch_of(lengths):
    return Batch.of(pa.table({"input_ids": [[5] * length for length in lengths]}))


def with_gradients(output, inputs):
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, inputs, direction)


@pytest.mark.parametrize("seed", range(60))
def test_tiles_give_the_references_result_for_any_lengths_window_and_wanted_tokens(seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(tiles, "SCORES_PER_STACK", draw.choice([0, 2000, 10**9]))
    monkeypatch.setattr(tiles, "MOST_SCORES", draw.choice([5000, 10**9]))
    monkeypatch.setattr(tiled_attention, "LONGEST_KEPT", draw.choice([0, 1024]))
    lengths = [draw.choice([1, 2, 33, draw.randint(1, 200)]) for _ in range(draw.randint(1, 7))]
    window, batch, tokens = draw.choice([None, 1, 8, 64]), batch_of(lengths), sum(lengths)
    wanted = torch.tensor(draw.choices(range(tokens), k=draw.choice([1, 5, tokens])))  # Unsorted, and with repeats.
    torch.manual_seed(seed)
    query, key, value = heads = [torch.randn(tokens, 3, 8, requires_grad=True) for _ in range(3)]

    actual, expected = (kind(batch)(*heads, 0, window) for kind in (TiledAttention, Attention))
    torch.testing.assert_close(with_gradients(actual, heads), with_gradients(expected, heads), rtol=1e-4, atol=1e-5)
    actual = TiledAttention(batch).at(wanted, (query[wanted], key, value), 0, window)
    expected = Attention(batch).at(wanted, heads, 0, window)
    torch.testing.assert_close(with_gradients(actual, heads), with_gradients(expected, heads), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_tiles_drop_weights_at_the_rate_and_the_same_ones_in_both_passes(rate):
    shape = ModelShape.of(transformers.BertConfig(attention_probs_dropout_prob=rate).to_dict())
    assert attention_error(TiledAttention, shape._replace(width=128, heads=2), torch.float32, CPU) < 1e-4


def test_recomputing_attention_drops_the_same_weights():
    attention, heads = TiledAttention(batch_of([40, 9])), [torch.randn(49, 2, 8, requires_grad=True) for _ in range(3)]
    results = []
    for run in (attention, lambda *inputs: checkpoint(attention, *inputs, use_reentrant=False)):
        torch.manual_seed(0)
        results.append(with_gradients(run(*heads, 0.3, None), heads))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_window_and_few_wanted_tokens_each_save_most_scores():
    def scores(window, wanted):
        return sum(each.matrices * each.queries * each.keys for each in Tiling.of([1000], 4, window, wanted).stacks)

    assert scores(None, None) == 4 * 1000**2
    assert scores(64, None) < 0.2 * scores(None, None)
    assert scores(None, torch.arange(0, 1000, 10).numpy()) == 0.1 * scores(None, None)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        self.size = max([self.size, *(each.numel() for each in tree_leaves(result) if torch.is_tensor(each))])
        return result


def test_a_long_sequence_without_dropout_keeps_no_square_of_weights():
    length = tiled_attention.LONGEST_KEPT + 1
    attention, heads = TiledAttention(batch_of([length])), tuple(torch.randn(3, length, 1, 8, requires_grad=True))
    with LargestTensor() as largest:
        (attention(*heads, 0, None) + attention.at(torch.arange(length), heads, 0, None)).sum().backward()
    assert largest.size < 100 * length


@pytest.mark.parametrize("spread", [0.1, 30])
@pytest.mark.parametrize(("rows", "words"), [(1, 17), (45, 301), (100, 64)])
def test_the_word_loss_and_its_gradients_are_cross_entropys(rows, words, spread, monkeypatch):
    in_small_blocks(monkeypatch)
    torch.manual_seed(0)
    inputs = [torch.randn(rows, 8) * spread, torch.randn(words, 8), torch.randn(words) * spread]
    labels = torch.randint(words, (rows,))
    labels[0], labels[1::4], labels[2::4] = words - 1, IGNORED, 0
    exact = [each.double().requires_grad_() for each in inputs]
    loss = WordLoss.apply(*(each.requires_grad_() for each in inputs), labels, torch.float32, torch.mm)
    expected = cross_entropy(linear(*exact), labels, reduction="sum")
    for ours, theirs in zip(with_gradients(loss, inputs), with_gradients(expected, exact), strict=True):
        assert (ours - theirs).norm() <= 1e-5 * theirs.norm()


def test_with_250000_words_no_tensor_grows_with_the_masked_tokens(monkeypatch):
    """The logits that are stored at once are those of one part, and the parts are bounded."""
    monkeypatch.setattr(word_loss, "MOST_LOGITS", 5_000_000)
    config = transformers.XLMRobertaConfig(
        vocab_size=250_002, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    model, batch = Pretrainer(transformers.XLMRobertaForMaskedLM(config)), batch_of([100])
    batch = type(batch)(**vars(batch) | {"masked_positions": torch.arange(100), "masked_labels": batch.input_ids})
    with LargestTensor() as largest:
        model(batch).sum().backward()
        with torch.no_grad():
            model(batch, counts_hits=True)
    assert largest.size <= 32 * config.vocab_size
    assert {part.stop - part.start for part in word_loss.row_parts(10_000, config.vocab_size)} == {32}
