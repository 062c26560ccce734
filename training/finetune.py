"""Evaluates an encoder by fine-tuning it on a sentence-pair task, once for each seed."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers

from bert_core.errors import UserError
from bert_core.events import Progress, emit
from bert_core.manifest import Counters
from bert_core.parallel import map_parts
from bert_core.settings import OptimizerSettings
from corpus.arrays import flatten
from corpus.pair_tasks import Example
from corpus.shards import INPUT_IDS, SECOND_SEGMENT
from training.batch import Batch, Room, Step
from training.dealing import deal
from training.devices import best_device, has_bf16
from training.jobs import EvaluateJob
from training.loop import Learner
from training.model.attention import Attention, BucketedAttention
from training.model.build import load_model
from training.model.execution import Execution
from training.model.heads import Classifier
from training.precision import autocast
from training.ranks import Ranks
from training.scores import majority_floor, score

MAX_LENGTH = 128
ROOM = Room(tokens=32 * MAX_LENGTH)
LABEL = "label"


def evaluate(job: EvaluateJob) -> Counters:
    """Dev scores after the last epoch: their means, each seed's own, and the floor."""
    seeds = map_parts(partial(_fine_tune, job), range(job.settings.seeds), "Evaluating", "seeds", gpu=job.use_gpu)
    return {
        "accuracy": fmean(seed["accuracy"] for seed in seeds),
        "f1": fmean(seed["f1"] for seed in seeds),
        "floor": majority_floor(np.array([example.label for example in job.task.dev])),
        "seeds": seeds,
    }


def default_learning_rate(hidden_size: int) -> float:
    return 3e-4 if hidden_size <= 128 else 1e-4 if hidden_size <= 512 else 3e-5


def _fine_tune(job: EvaluateJob, seed: int) -> Counters:
    device = best_device() if job.use_gpu else torch.device("cpu")
    torch.manual_seed(seed)
    loaded = load_model(
        transformers.AutoModelForSequenceClassification, job.model, num_labels=2, id2label={0: "no", 1: "yes"}
    )
    model = Classifier(loaded, Execution(Attention if device.type == "cpu" else BucketedAttention))
    tokenizer = _load_tokenizer(job.model, loaded.config)
    if loaded.config.pad_token_id is None:  # decoders find a row's last token by it
        loaded.config.pad_token_id = tokenizer.pad_token_id or tokenizer.eos_token_id
    train, dev = (_encode(examples, tokenizer, loaded.config) for examples in (job.task.train, job.task.dev))

    batch_size = job.settings.batch_size
    steps_per_epoch = -(-len(train) // batch_size)
    settings = OptimizerSettings(
        steps=steps_per_epoch * job.settings.epochs,
        learning_rate=job.settings.learning_rate or default_learning_rate(loaded.config.hidden_size),
        epsilon=1e-8,
        seed=seed,
    )

    def load_step(step: int) -> Step:
        epoch, index = divmod(step, steps_per_epoch)
        order = np.random.default_rng([seed, epoch]).permutation(len(train))
        rows = train.take(order[index * batch_size :][:batch_size])
        return Step.of([Batch.of(rows.take(part), LABEL) for part in _parts(rows)], flatten(rows[INPUT_IDS])[1])

    learner = Learner(model, settings, Ranks(device), "bf16" if has_bf16(device) else "fp32")
    for result in learner.steps(load_step, settings):
        emit(Progress(label=f"Fine-tuning, seed {seed}", done=result.step, total=settings.steps, unit="steps"))

    predictions = _predict(model, dev, learner)
    return {
        "seed": seed,
        **score(predictions, dev[LABEL].to_numpy()),
        "one_answer": len(set(predictions)) == 1,
        "learning_rate": settings.learning_rate,
    }


def _parts(rows: pa.Table) -> list[np.ndarray]:
    return deal(flatten(rows[INPUT_IDS])[1][None], ROOM)


@torch.no_grad()
def _predict(model: Classifier, rows: pa.Table, learner: Learner) -> np.ndarray:
    model.eval()
    predictions = np.zeros(len(rows), np.int64)
    device = learner.ranks.device
    for part in _parts(rows):
        with autocast(learner.precision, device):
            logits = model.logits(Batch.of(rows.take(part), LABEL).to(device))
        if not logits.isfinite().all():
            raise UserError("Fine-tuning diverged: the model's outputs are no longer numbers. Lower the learning rate.")
        predictions[part] = logits.argmax(1).cpu().numpy()
    return predictions


def _load_tokenizer(folder: Path, config: Any) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
    except (OSError, ValueError, TypeError):
        tokenizer = None
    # With no files to read, transformers makes a tokenizer that knows nothing but its special tokens.
    if tokenizer is None or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{folder} holds no tokenizer that can be loaded. Save the model's tokenizer into it.")
    if len(tokenizer) > config.vocab_size:
        raise UserError(
            f"The tokenizer in {folder} has {len(tokenizer):,} tokens, and the model {config.vocab_size:,}."
        )
    return tokenizer


def _encode(examples: list[Example], tokenizer: Any, config: Any) -> pa.Table:
    firsts, seconds, labels = (list(column) for column in zip(*examples, strict=True))
    max_length = min(MAX_LENGTH, getattr(config, "max_position_embeddings", MAX_LENGTH))
    encoded = tokenizer(firsts, seconds, truncation=True, max_length=max_length, return_token_type_ids=True)
    return pa.table(
        {
            INPUT_IDS: pa.array(encoded["input_ids"], pa.list_(pa.int32())),
            SECOND_SEGMENT: [types.index(1) if 1 in types else len(types) for types in encoded["token_type_ids"]],
            LABEL: labels,
        }
    )
