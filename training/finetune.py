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
from training.batch import Batch, Step, deal
from training.jobs import EvaluateJob
from training.loop import train_steps
from training.model.build import load_model
from training.model.heads import Classifier
from training.optimizer import make_optimizer
from training.ranks import Ranks
from training.scores import majority_floor, score

MAX_LENGTH = 128
LABEL, ROW = "label", "row"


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
    ranks = Ranks(torch.device("cuda" if job.use_gpu and torch.cuda.is_available() else "cpu"))
    torch.manual_seed(seed)
    loaded = load_model(
        transformers.AutoModelForSequenceClassification, job.model, num_labels=2, id2label={0: "no", 1: "yes"}
    )
    model = Classifier(loaded).to(ranks.device)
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
        batches = [Batch.of(part, LABEL) for part in deal(rows, 0, 1, ranks.default_micro_batch_tokens)]
        return Step(batches, masked=0, sequences=len(rows), tokens=len(flatten(rows[INPUT_IDS])[0]))

    for result in train_steps(model, make_optimizer(model, settings), load_step, settings, ranks):
        emit(Progress(label=f"Fine-tuning, seed {seed}", done=result.step, total=settings.steps, unit="steps"))

    predictions = _predict(model, dev, ranks)
    return {
        "seed": seed,
        **score(predictions, dev[LABEL].to_numpy()),
        "one_answer": len(set(predictions)) == 1,
        "learning_rate": settings.learning_rate,
    }


@torch.no_grad()
def _predict(model: Classifier, rows: pa.Table, ranks: Ranks) -> np.ndarray:
    model.eval()
    predictions = np.zeros(len(rows), np.int64)
    for part in deal(rows, 0, 1, ranks.default_micro_batch_tokens):
        with ranks.autocast():
            logits = model.logits(Batch.of(part, LABEL).to(ranks.device))
        if not logits.isfinite().all():
            raise UserError("Fine-tuning diverged: the model's outputs are no longer numbers. Lower the learning rate.")
        predictions[part[ROW].to_numpy()] = logits.argmax(1).cpu().numpy()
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
            ROW: range(len(examples)),
        }
    )
