import copy
import subprocess
import sys
from dataclasses import replace

import pyarrow as pa
import pytest
import torch
import transformers
from safetensors.torch import load_file

from corpus.shards import NEXT_SENTENCE_LABEL
from corpus.tokenizer.files import load_vocabulary
from tests.support import texts
from tests.support.models import (
    KINDS,
    LENGTHS,
    assert_same_gradients,
    in_small_blocks,
    model_and_batch,
    padded,
    padded_inputs,
    random_rows,
    with_telling_weights,
)
from training.data.batch import Batch, Capacity
from training.export.huggingface import export
from training.model.execution import Execution
from training.model.kernels.attention import Attention, BucketedAttention
from training.model.kernels.dropout import use_cpu_dropout
from training.model.kernels.tiled_attention import TiledAttention
from training.objectives.heads import Classifier, Pretrainer


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("path", ["reference", "cpu", "gpu", "speedups"])
def test_loss_and_gradients_match_transformers(kind, path, tokenizer, monkeypatch):
    in_small_blocks(monkeypatch)
    ours, batch = model_and_batch(kind, tokenizer)
    theirs = copy.deepcopy(ours)
    if path == "gpu":
        execution = Execution(BucketedAttention, vocabulary_multiple=64, recomputes=True)
        assert ours.config.vocab_size % 64
        losses = Pretrainer(ours, execution)(batch.filled_to(Capacity(704, 128, 16)))
    elif path == "speedups":
        execution = Execution(TiledAttention, rounds_shapes=True, fuses_projections=True, joins_layers=True)
        losses = Pretrainer(ours, execution)(batch)
    else:
        losses = Pretrainer(ours, Execution(TiledAttention if path == "cpu" else Attention))(batch)
    loss = (losses / torch.tensor([len(batch.masked_labels), len(LENGTHS)])).sum()

    labels = torch.full_like(batch.input_ids, -100).index_put((batch.masked_positions,), batch.masked_labels)
    pairs = {} if batch.sequence_labels is None else {"next_sentence_label": batch.sequence_labels}
    reference = theirs(**padded_inputs(theirs, batch), labels=padded(labels, -100), **pairs).loss

    torch.testing.assert_close(loss, reference)
    loss.backward()
    reference.backward()
    assert_same_gradients(ours, theirs)


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("bert", {}),
        ("megatron-bert", {}),
        ("modernbert", {"classifier_pooling": "cls"}),
        ("modernbert", {"classifier_pooling": "mean"}),
        ("roberta", {}),
        ("xlm-roberta", {"type_vocab_size": 1}),
        ("distilbert", {"hidden_dim": 32}),
        ("electra", {}),
    ],
)
@pytest.mark.parametrize("way", [Attention, TiledAttention])
def test_classifiers_match_transformers(model_type, options, way, tokenizer):
    vocabulary = load_vocabulary(tokenizer)
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
        "pad_token_id": 0,
    }
    config = transformers.AutoConfig.for_model(model_type, vocab_size=vocabulary.size, **sizes, **options)
    ours = with_telling_weights(transformers.AutoModelForSequenceClassification.from_config(config)).eval()
    theirs = copy.deepcopy(ours)
    batch = Batch.of(random_rows(vocabulary, pairs=True), NEXT_SENTENCE_LABEL)

    loss = Classifier(ours, Execution(way))(batch).sum() / len(LENGTHS)
    reference = theirs(**padded_inputs(theirs, batch), labels=batch.sequence_labels).loss
    torch.testing.assert_close(loss, reference)
    loss.backward()
    reference.backward()
    assert_same_gradients(ours, theirs)


@pytest.mark.parametrize("kind", KINDS)
def test_attention_dropout_acts_in_training_only(kind, tokenizer):
    model, batch = model_and_batch(kind, tokenizer, "model.attention_dropout=0.5")
    pretrainer = Pretrainer(model)
    assert not torch.equal(pretrainer.train()(batch), pretrainer(batch))
    assert torch.equal(pretrainer.eval()(batch), pretrainer(batch))


@pytest.mark.parametrize("rate", [0, 1e-7, 0.1, 0.5])
def test_cpu_dropout_has_the_rate_in_every_place_and_follows_the_seed(rate):
    model, ones = torch.nn.Sequential(torch.nn.Dropout(rate)), torch.ones(40_001, 4)[:, :3]
    use_cpu_dropout(model)
    torch.manual_seed(0)
    output = model(ones)
    for place in range(4):
        assert (output.flatten()[place::4] == 0).float().mean() == pytest.approx(rate, abs=0.01)
    assert output.max() == pytest.approx(1 / (1 - rate), rel=1e-4)
    torch.manual_seed(0)
    assert torch.equal(model(ones), output)
    assert torch.equal(model.eval()(ones), ones)


def test_modernbert_hands_transformers_its_positions_as_a_batch_of_rows(tokenizer):
    """transformers 5.17 takes them in no other shape."""
    model, batch = model_and_batch("ModernBertForMaskedLM", tokenizer)
    shapes = set()
    model.model.rotary_emb.register_forward_pre_hook(lambda module, inputs: shapes.add(inputs[1].shape))
    Pretrainer(model)(batch)
    assert shapes == {(1, sum(LENGTHS))}


@pytest.mark.parametrize("way", [Attention, TiledAttention])
def test_a_batch_without_targets_stays_finite(way, tokenizer):
    model, batch = model_and_batch("ModernBertForMaskedLM", tokenizer)
    nothing = batch.masked_positions[:0]
    empty = replace(batch, masked_positions=nothing, masked_labels=nothing)
    Pretrainer(model, Execution(way))(empty).sum().backward()
    assert all(parameter.grad.eq(0).all() for parameter in model.parameters())


LOAD_IN_PLAIN_TRANSFORMERS = """
import sys, torch, transformers
from safetensors.torch import save_file
for kind in sys.argv[1:]:
    model, report = getattr(transformers, kind).from_pretrained(kind, output_loading_info=True)
    assert not any(report.values()) and model.config.architectures == [kind], report
    inputs = transformers.AutoTokenizer.from_pretrained(kind)("The old [MASK] bakes.", "Bread.", return_tensors="pt")
    logits = model(**inputs)[0]
    save_file({**inputs, "logits": logits.detach()}, f"{kind}.safetensors")
assert not {"training", "corpus", "bert_core"} & set(sys.modules)
"""


def test_exports_load_in_a_new_process_with_the_same_logits(tokenizer, tmp_path):
    models = {kind: model_and_batch(kind, tokenizer)[0] for kind in KINDS}
    for kind, model in models.items():
        export(Pretrainer(model).model, tokenizer, tmp_path / kind)
    subprocess.run([sys.executable, "-c", LOAD_IN_PLAIN_TRANSFORMERS, *KINDS], cwd=tmp_path, check=True)

    tokens = ["[CLS]", "the", "old", "[MASK]", "bakes", ".", "[SEP]", "bread", ".", "[SEP]"]
    ids = [texts.VOCABULARY.index(token) for token in tokens]
    batch = Batch.of(pa.table({"input_ids": [ids], "second_segment_start": [7]}), "")
    for kind, model in models.items():
        theirs = load_file(tmp_path / f"{kind}.safetensors")
        ours = Pretrainer(model).eval().logits(replace(batch, masked_positions=torch.arange(len(ids))))
        assert theirs["input_ids"].tolist() == [ids]
        torch.testing.assert_close(ours, theirs["logits"][0], rtol=1e-4, atol=1e-4)
