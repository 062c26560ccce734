"""Evaluates an encoder by fine-tuning it on a sentence-pair task, once for each seed."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers

from bert_core.errors import Diverged, UserError
from bert_core.events import Progress, emit
from bert_core.manifest import Counters
from bert_core.parallel import map_parts
from bert_core.settings import OptimizerSettings, Precision
from corpus.arrays import flatten
from corpus.pair_tasks import Example, PairTask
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
    return over_seeds(seeds, job.task)


def over_seeds(seeds: list[Counters], task: PairTask) -> Counters:
    return {
        "accuracy": fmean(seed["accuracy"] for seed in seeds),
        "f1": fmean(seed["f1"] for seed in seeds),
        "floor": majority_floor(np.array([example.label for example in task.dev])),
        "seeds": seeds,
    }


def default_learning_rate(hidden_size: int) -> float:
    return 3e-4 if hidden_size <= 128 else 1e-4 if hidden_size <= 512 else 3e-5


class TaskModel:
    """A classifier and a task's rows, as one rank has them."""

    def __init__(self, folder: Path, task: PairTask, ranks: Ranks, seed: int, room: Room = ROOM) -> None:
        self.ranks, self.seed, self.room = ranks, seed, room
        torch.manual_seed(seed)
        self.loaded = load_model(
            transformers.AutoModelForSequenceClassification, folder, num_labels=2, id2label={0: "no", 1: "yes"}
        )
        config = self.loaded.config
        self.model = Classifier(self.loaded, Execution(Attention if ranks.device.type == "cpu" else BucketedAttention))
        tokenizer = _load_tokenizer(folder, config)
        if config.pad_token_id is None:  # decoders find a row's last token by it
            config.pad_token_id = tokenizer.pad_token_id or tokenizer.eos_token_id
        self.train, self.dev = (_encode(examples, tokenizer, config) for examples in (task.train, task.dev))

    def steps_per_epoch(self, batch_size: int) -> int:
        return -(-len(self.train) // batch_size)

    def load_step(self, batch_size: int, step: int) -> Step:
        epoch, index = divmod(step, self.steps_per_epoch(batch_size))
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.train))
        rows = self.train.take(order[index * batch_size :][:batch_size])
        lengths = flatten(rows[INPUT_IDS])[1]
        # A rank with too few rows still takes part in each pass, with a stand-in.
        batches = [
            Batch.of(rows.take(mine), LABEL) if len(mine) else Batch.of(rows[:1], LABEL).ignored()
            for mine in deal(lengths[None], self.room, self.ranks.rank, self.ranks.size)
        ]
        return Step.of(batches, lengths)

    @torch.no_grad()
    def dev_scores(self, precision: Precision) -> Counters:
        self.model.eval()
        predictions, device = np.zeros(len(self.dev), np.int64), self.ranks.device
        for part in deal(flatten(self.dev[INPUT_IDS])[1][None], self.room):
            with autocast(precision, device):
                logits = self.model.logits(Batch.of(self.dev.take(part), LABEL).to(device))
            if not logits.isfinite().all():
                raise Diverged("Fine-tuning diverged: the outputs are no longer numbers. Lower the learning rate.")
            predictions[part] = logits.argmax(1).cpu().numpy()
        scores = score(predictions, self.dev[LABEL].to_numpy())
        return {"seed": self.seed, **scores, "one_answer": len(set(predictions)) == 1}


def _fine_tune(job: EvaluateJob, seed: int) -> Counters:
    job.fetch(job.model)
    ranks, batch_size = Ranks(best_device() if job.use_gpu else torch.device("cpu")), job.settings.batch_size
    task = TaskModel(job.model, job.task, ranks, seed)
    settings = OptimizerSettings(
        steps=task.steps_per_epoch(batch_size) * job.settings.epochs,
        learning_rate=job.settings.learning_rate or default_learning_rate(task.loaded.config.hidden_size),
        epsilon=1e-8,
        seed=seed,
    )
    learner = Learner(task.model, settings, ranks, "bf16" if has_bf16(ranks.device) else "fp32")
    for result in learner.steps(partial(task.load_step, batch_size), settings):
        emit(Progress(label=f"Fine-tuning, seed {seed}", done=result.step, total=settings.steps, unit="steps"))
    return task.dev_scores(learner.precision) | {"learning_rate": settings.learning_rate}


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
