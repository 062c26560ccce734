import copy
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.nn.utils.rnn import pad_sequence

from corpus.masking import Masker
from corpus.shards import NEXT_SENTENCE_LABEL
from corpus.tokenizer import load_vocabulary
from corpus.tokenizer_import import import_tokenizer
from tests.support import texts
from tests.support.prepared import tiny_settings
from training.batch import Batch
from training.export import export
from training.loader import MASK_SEED, MaskedSteps
from training.model import attention
from training.model.build import pretraining_model
from training.model.heads import Classifier, Pretrainer
from training.ranks import Ranks

KINDS = {
    "BertForPreTraining": [],
    "BertForMaskedLM": ["samples.objective=mlm"],
    "ModernBertForMaskedLM": ["samples.objective=mlm", "model.architecture=modernbert"],
}
LENGTHS = [150, 150, 67, 66, 65, 9, 30, 4]  # around the reach of ModernBERT's local attention, and not all sorted


@pytest.fixture
def tokenizer(store, tmp_path):
    return import_tokenizer(store, str(texts.write_vocabulary(tmp_path))).folder


def with_telling_weights(model):
    """Fresh weights attend almost evenly, and would hide a wrong mask or position."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def random_rows(vocabulary, pairs):
    draw = random.Random(0)
    columns = {
        "input_ids": [
            [vocabulary.cls, *draw.choices(range(5, vocabulary.size), k=n - 2), vocabulary.sep] for n in LENGTHS
        ],
        MASK_SEED: np.arange(len(LENGTHS), dtype=np.uint64) * 1000,
    }
    if pairs:
        columns["second_segment_start"] = [length // 2 for length in LENGTHS]
        columns[NEXT_SENTENCE_LABEL] = [row % 2 for row in range(len(LENGTHS))]
    return pa.table(columns)


def padded(values, filler=0):
    return pad_sequence(list(values.split(LENGTHS)), batch_first=True, padding_value=filler)


def padded_inputs(model, batch):
    segments = {"token_type_ids": padded(batch.segment_ids)} if model.config.model_type == "bert" else {}
    return {
        "input_ids": padded(batch.input_ids),
        "attention_mask": padded(torch.ones_like(batch.input_ids)),
        **segments,
    }


def assert_same_gradients(ours, theirs):
    for (name, our), their in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(our.grad, their.grad, rtol=1e-4, atol=2e-6, msg=name)


def model_and_batch(kind, tokenizer, *overrides):
    vocabulary = load_vocabulary(tokenizer)
    model = with_telling_weights(pretraining_model(tiny_settings(*KINDS[kind], *overrides), vocabulary))
    assert type(model).__name__ == kind
    steps = MaskedSteps(Masker(vocabulary, 0.2), Ranks(torch.device("cpu")), sum(LENGTHS))
    return model, steps.batch(random_rows(vocabulary, pairs=kind == "BertForPreTraining"))


@pytest.mark.parametrize("kind", KINDS)
def test_loss_and_gradients_match_transformers(kind, tokenizer):
    ours, batch = model_and_batch(kind, tokenizer)
    theirs = copy.deepcopy(ours)
    loss = (Pretrainer(ours)(batch) / torch.tensor([len(batch.masked_labels), len(LENGTHS)])).sum()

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
        ("modernbert", {"classifier_pooling": "cls"}),
        ("modernbert", {"classifier_pooling": "mean"}),
        ("electra", {}),
    ],
)
def test_classifiers_match_transformers(model_type, options, tokenizer):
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
    segments = {} if model_type == "modernbert" else {"token_type_ids": padded(batch.segment_ids)}

    loss = Classifier(ours)(batch).sum() / len(LENGTHS)
    reference = theirs(**padded_inputs(theirs, batch) | segments, labels=batch.sequence_labels).loss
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


def test_a_batch_without_targets_stays_finite(tokenizer):
    model, batch = model_and_batch("ModernBertForMaskedLM", tokenizer)
    nothing = batch.masked_positions[:0]
    Pretrainer(model)(replace(batch, masked_positions=nothing, masked_labels=nothing)).sum().backward()
    assert all(parameter.grad.eq(0).all() for parameter in model.parameters())


@pytest.mark.parametrize("reach", [None, 64])
def test_the_gpu_kernel_accepts_our_call(reach, tokenizer, monkeypatch):
    batch = Batch.of(random_rows(load_vocabulary(tokenizer), pairs=False), "").to(torch.device("meta"))
    inputs = [
        torch.empty(sum(LENGTHS), 2, 16, dtype=torch.bfloat16, device="meta", requires_grad=True) for _ in range(3)
    ]
    monkeypatch.delattr(attention, "grouped_attention")
    output = attention.attend(*inputs, batch, 0, reach).unflatten(1, (2, 16))
    output.sum().backward()
    assert batch.boundaries.dtype == torch.int32
    assert [output.shape, *(tensor.grad.shape for tensor in inputs)] == [inputs[0].shape] * 4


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
        export(model, tokenizer, tmp_path / kind)
    subprocess.run([sys.executable, "-c", LOAD_IN_PLAIN_TRANSFORMERS, *KINDS], cwd=tmp_path, check=True)

    tokens = ["[CLS]", "the", "old", "[MASK]", "bakes", ".", "[SEP]", "bread", ".", "[SEP]"]
    ids = [texts.VOCABULARY.index(token) for token in tokens]
    batch = Batch.of(pa.table({"input_ids": [ids], "second_segment_start": [7]}), "")
    for kind, model in models.items():
        theirs = load_file(tmp_path / f"{kind}.safetensors")
        ours, _ = Pretrainer(model).eval().logits(replace(batch, masked_positions=torch.arange(len(ids))))
        assert theirs["input_ids"].tolist() == [ids]
        torch.testing.assert_close(ours, theirs["logits"][0], rtol=1e-4, atol=1e-4)
