"""Pre-training can also teach a model which tokens occur twice in a sample."""

import numpy as np
import pytest
import torch
import transformers

from corpus.samples.masking import Masker
from corpus.tokenizer.files import load_vocabulary
from tests.support.prepared import train_job
from tests.support.training import CPU, logged_steps, train
from training.data.batch import IGNORED, Capacity
from training.data.loader import MaskedSteps, SampleStream
from training.engine.ranks import Ranks
from training.model.build import pretraining_model
from training.objectives.heads import Pretrainer

MODERN = ["samples.objective=mlm", "model.architecture=modernbert", "train.detect_repeats=true"]


def step_of(job, capacity=10**6, is_fixed=False):
    vocabulary, rows = load_vocabulary(job.tokenizer.path), SampleStream(job.data[0].shards.files(), 0).take(0, 32)
    steps = MaskedSteps(Masker(vocabulary, 0.15), Ranks(CPU), Capacity(capacity), labels_repeats=True)
    return (steps.in_fixed_shapes(rows, 32) if is_fixed else steps)(rows), vocabulary


def test_a_token_is_labelled_by_the_masked_sequence_that_it_stands_in(tmp_path):
    step, vocabulary = step_of(train_job(tmp_path, *MODERN, documents=30))
    (batch,) = step.micro_batches
    wanted = [
        IGNORED if token in vocabulary.special_ids else int(row.tolist().count(token) > 1)
        for row in batch.input_ids.split(batch.lengths)
        for token in row.tolist()
    ]
    assert (batch.repeat_labels.tolist(), set(wanted)) == (wanted, {IGNORED, 0, 1})
    assert step.targets[2] == sum(label != IGNORED for label in wanted)


def test_the_losses_do_not_depend_on_micro_batches_or_filler(tmp_path):
    job = train_job(tmp_path, *MODERN, documents=30)
    head = Pretrainer(pretraining_model(job.settings, job.tokenizer.path, job.start))
    whole, parts = (sum(map(head, step_of(job, *how)[0].micro_batches)) for how in ([], [300, True]))
    torch.testing.assert_close(parts, whole, rtol=1e-4, atol=0)
    assert whole[2] > 0


@pytest.mark.slow
def test_the_exported_model_tells_repeated_tokens_and_the_log_keeps_its_format(tmp_path):
    job = train_job(tmp_path, *MODERN, "train.steps=1000", "model.init_std=0.1", "train.log=dllogger")
    train(job)
    assert len(logged_steps(job)) > 1000
    (batch,), encoder = step_of(job)[0].micro_batches, transformers.AutoModel.from_pretrained(job.folder / "model")
    logits = torch.cat([encoder(row[None])[0][0, :, 0] for row in batch.input_ids.split(batch.lengths)])
    labelled = batch.repeat_labels != IGNORED
    assert np.mean(((logits > 0) == batch.repeat_labels)[labelled].numpy()) > 0.9
