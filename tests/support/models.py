"""Small models and batches on which a wrong mask or position shows."""

import random

import numpy as np
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence

from bert_core.families import reads_segments
from corpus.samples.masking import Masker
from corpus.shards import NEXT_SENTENCE_LABEL
from corpus.tokenizer.files import load_vocabulary
from tests.support.prepared import tiny_settings
from training.data.batch import Capacity
from training.data.loader import MASK_SEED, MaskedSteps
from training.engine.ranks import Ranks
from training.jobs import Start
from training.model.build import pretraining_model
from training.model.kernels import word_loss

KINDS = {
    "BertForPreTraining": [],
    "BertForMaskedLM": ["samples.objective=mlm"],
    "MegatronBertForPreTraining": ["model.architecture=megatron-bert"],
    "ModernBertForMaskedLM": ["samples.objective=mlm", "model.architecture=modernbert"],
    "RobertaForMaskedLM": ["samples.objective=mlm", "model.architecture=roberta"],
    "XLMRobertaForMaskedLM": ["samples.objective=mlm", "model.architecture=xlm-roberta"],
    "DistilBertForMaskedLM": ["samples.objective=mlm", "model.architecture=distilbert"],
}
LENGTHS = [150, 150, 67, 66, 65, 9, 30, 4]  # around the reach of ModernBERT's local attention, and not all sorted


def with_telling_weights(model):
    """Fresh weights attend almost evenly, and would hide a wrong mask or position."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def in_small_blocks(monkeypatch):
    """Makes the CPU's masked-LM loss take even the tests' few words and masks in several parts and blocks."""
    for name, value in {"MOST_LOGITS": 4000, "LOGITS_PER_BLOCK": 500, "WORD_MULTIPLE": 8}.items():
        monkeypatch.setattr(word_loss, name, value)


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
    segments = {"token_type_ids": padded(batch.segment_ids)} if reads_segments(model.config.to_dict()) else {}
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
    model = with_telling_weights(pretraining_model(tiny_settings(*KINDS[kind], *overrides), tokenizer, Start()))
    assert type(model).__name__ == kind
    steps = MaskedSteps(Masker(vocabulary, 0.2), Ranks(torch.device("cpu")), Capacity(sum(LENGTHS)))
    return model, steps.batch(random_rows(vocabulary, pairs=kind.endswith("PreTraining")))
