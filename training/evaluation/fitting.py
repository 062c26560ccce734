"""The rules by which fine-tuning fits itself to a task and a model. Importing this loads no torch.

`docs/performance.md` lists the experiments that the values come from.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bert_core.files import json_digest
from bert_core.settings import EvaluateSettings
from bert_core.settings.after_training import WORD_ORDER
from corpus.labelled.glue import GLUE
from corpus.labelled.task import Example, Task, normal_texts
from training.model.costs import RunSize
from training.model.sizes import ModelShape

VALIDATION_SHARE, FEWEST_VALIDATION_ROWS, MOST_VALIDATION_ROWS = 0.1, 30, 2000
MOST_EPOCHS, MOST_EPOCHS_OF_SMALL_TASK, ENOUGH_STEPS = 15, 40, 600
PATIENCE_STEPS, LEAST_PATIENCE_EPOCHS = 300, 2
RATE_STEP = 3
"""The search tries rates this many times above and below the usual one, and a failed seed gets the lower one."""
SEARCHED_RATE_STEPS = (0, 1, -1)
CHEAP_FLOPS = 2e12
"""Rates are searched if one fine-tuning takes at most this many operations, about half a minute of one core."""
BYTES_PER_TOKEN = 4
WIDEST_NARROW_MODEL = 256
"""A model up to this width learns with Muon. In a wider one, its update would take as long as the rest of a step."""
MOST_ROWS_FOR_TWO_PASSES = 1500
"""A narrow model is trained adversarially on up to this many rows, where it overfits most and time matters least."""


class Schedule(NamedTuple):
    most_epochs: int
    patience: int
    """Training ends once this many epochs in a row have not raised the validation score."""

    @classmethod
    def of(cls, rows: int, batch_size: int) -> Self:
        """A model learns by the step, so a task with few rows gets more epochs."""
        epoch_steps = math.ceil(rows / batch_size)
        most_epochs = min(max(MOST_EPOCHS, ENOUGH_STEPS // epoch_steps), MOST_EPOCHS_OF_SMALL_TASK)
        patience = max(LEAST_PATIENCE_EPOCHS, math.ceil(PATIENCE_STEPS / epoch_steps))
        return cls(most_epochs, min(patience, most_epochs // 2))


def keeps_model(task: str, settings: EvaluateSettings) -> bool:
    is_users_own = task not in (*GLUE, WORD_ORDER)
    return is_users_own if settings.keep_model is None else settings.keep_model


def with_validation_rows(task: Task, seed: int) -> Task:
    """Returns the task with some of its training rows in the place of the dev rows, and without its test rows.

    Each class gives the same share of its texts, and copies of a text stay together. If that would give too few rows to
    judge a model by, none are taken.
    """
    by_class: dict[Any, set[tuple[bytes, bytes]]] = defaultdict(set)
    texts = [normal_texts(*example[:2]) for example in task.train]
    for example, text in zip(task.train, texts, strict=True):
        by_class[example.label if task.kind == "classes" else None].add(text)
    share, chosen, due = min(VALIDATION_SHARE, MOST_VALIDATION_ROWS / len(texts)), set(), 0.0
    for _, own in sorted(by_class.items()):
        due += share * len(own)  # What a small class cannot give is carried over to the next.
        count = min(int(round(due, 6)), len(own) // 2)
        chosen.update(sorted(own, key=lambda text: json_digest([seed, repr(text)]))[:count])
        due -= count
    if len(chosen) < FEWEST_VALIDATION_ROWS:
        chosen.clear()
    train = [example for example, text in zip(task.train, texts, strict=True) if text not in chosen]
    validation = [example for example, text in zip(task.train, texts, strict=True) if text in chosen]
    return task.model_copy(update={"train": train, "dev": validation, "test": []})


def class_weights(task: Task) -> np.ndarray:
    """Weighs each class by the inverse square root of its size, so that rare ones are learned. The rows' mean is 1."""
    counts = np.bincount(np.array([example.label for example in task.train]), minlength=len(task.labels))
    weights = counts.clip(1) ** -0.5
    return np.asarray(weights * counts.sum() / (weights @ counts))


def label_weights(task: Task) -> np.ndarray:
    """Weighs the rows that have a label by the square root of its odds against, so that rare labels are learned."""
    counts = task.label_table(task.train).sum(0).clip(1)
    return np.asarray(((len(task.train) - counts) / counts).clip(1) ** 0.5)


def searches_rates(task: Task, shape: ModelShape, settings: EvaluateSettings) -> bool:
    if settings.epochs or settings.learning_rate or task.kind == "retrieval":
        return False
    tokens = most_passes(len(task.train), shape.width, settings) * likely_tokens(task.train)
    return RunSize(steps=0, tokens=tokens).flops(shape) <= CHEAP_FLOPS and bool(with_validation_rows(task, 0).dev)


def most_passes(rows: int, width: int, settings: EvaluateSettings) -> int:
    """Returns how often one fine-tuning runs the model on each of a task's rows, if it does not stop early."""
    if settings.epochs:
        return settings.epochs
    is_adversarial = not settings.learning_rate and trains_adversarially(int(rows * (1 - VALIDATION_SHARE)), width)
    return Schedule.of(rows, settings.batch_size).most_epochs * (2 if is_adversarial else 1)


def trains_adversarially(rows: int, width: int) -> bool:
    return rows <= MOST_ROWS_FOR_TWO_PASSES and width <= WIDEST_NARROW_MODEL


def clear_winner(scores: Sequence[float], validation_rows: int) -> int:
    """Returns the number of the best score, or 0 unless that leads the first by the standard error of an accuracy."""
    best = int(np.argmax(scores))
    return best if scores[best] - scores[0] > 0.5 / math.sqrt(validation_rows) else 0


def likely_tokens(examples: list[Example]) -> int:
    """Estimates how many tokens the rows have, without a tokenizer."""
    return sum(len(text.encode()) for example in examples for text in example.texts) // BYTES_PER_TOKEN
