"""Scores a model's answers on a task's dev and test sets. Importing this loads no torch."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from bert_core.files import json_digest
from bert_core.results.scores import RowCounts, SeedScores, TaskScores
from bert_core.scores.answers import Answers, ByRow
from bert_core.scores.bootstrap import Side, compare
from bert_core.scores.metrics import METRICS, measure
from corpus.labelled.entities import Entity, entities_of
from corpus.labelled.task import Example, Task
from training.evaluation.mistakes import break_down


class SeedResult(BaseModel):
    """What one fine-tuned model answered on the dev set, and how long the rows were that it read."""

    scores: SeedScores
    answers: ByRow
    confidences: ByRow = []
    """These are the probabilities of the answers."""
    length: int
    cut_rows: RowCounts
    test: Self | None = None
    """This is the same for the test set, if the task has one."""
    has_collapsed: bool = False
    """This is true if the model gave one answer to every validation row, even at its best."""


def metrics_of(task: Task, answers: np.ndarray) -> dict[str, float]:
    """Returns each of the task's metrics, given an answer for each dev row, for each of its labels or for each word."""
    by_row, labels = _answers_by_row(task, answers), _labels_by_row(task)
    return {name: measure(METRICS[name], by_row, labels) for name in task.metrics}


def record_scores(task: Task, seeds: list[SeedResult], folder: Path) -> TaskScores:
    """Writes the seeds' answers and the first one's breakdown into an output's folder, and returns the scores."""
    break_down(task, np.array(seeds[0].answers), np.array(seeds[0].confidences)).write(folder, task.name)
    bag_of_words = None
    if task.kind in ("classes", "labels") and len({str(example.label) for example in task.train}) > 1:
        from training.evaluation.bag_of_words import BagOfWords  # scikit-learn is slow to import.

        bag_of_words = BagOfWords(task).answers
    scores = _record_split(task, seeds, bag_of_words, folder, "dev")
    if not task.on_test:
        return scores
    on_test = [seed.test for seed in seeds if seed.test]
    return scores.model_copy(update={"test": _record_split(task.on_test, on_test, bag_of_words, folder, "test")})


def _record_split(
    task: Task,
    seeds: list[SeedResult],
    bag_of_words: Callable[[list[Example]], np.ndarray] | None,
    folder: Path,
    split: str,
) -> TaskScores:
    metric, labels = task.metrics[0], _labels_by_row(task)
    answers = np.array([_answers_by_row(task, np.array(seed.answers)) for seed in seeds])
    dev = json_digest([task.labels, task.dev])
    Answers(dev=dev, metric=metric, labels=labels.tolist(), seeds=answers.tolist()).write(folder, task.name, split)

    fields: dict[str, Any] = {}
    references = {"floor": commonest_answers(task)} | ({"bag_of_words": bag_of_words(task.dev)} if bag_of_words else {})
    for name, theirs in references.items():
        side = Side(_answers_by_row(task, theirs)[None], is_fixed=True)
        fields[name] = metrics_of(task, theirs)
        fields[f"gain_over_{name}"] = compare(METRICS[metric], Side(answers), side, labels)
    if task.kind == "classes":
        fields["unanswered_classes"] = max(len(np.setdiff1d(labels, seed)) for seed in answers)
    scores = {name: [seed.scores.metrics[name] for seed in seeds] for name in task.metrics}
    return TaskScores.of(
        {name: fmean(values) for name, values in scores.items()},
        spread={name: stdev(values) if len(seeds) > 1 else None for name, values in scores.items()},
        **fields,
        rows=task.row_counts(),
        seeds=[seed.scores for seed in seeds],
        length=seeds[0].length,
        cut_rows=seeds[0].cut_rows,
    )


def gives_one_answer(answers: np.ndarray) -> bool:
    return bool((answers == answers[0]).all())


def _right_answers(task: Task) -> np.ndarray:
    if task.kind == "labels":
        return task.label_table(task.dev)
    return np.hstack([np.array(example.label) for example in task.dev])


def commonest_answers(task: Task) -> np.ndarray:
    """Gives the dev set's commonest answer every time. Its scores are the floor that a model must beat."""
    labels = _right_answers(task)
    if task.kind == "labels":
        return np.tile(np.arange(len(task.labels)) == labels.sum(0).argmax(), (len(labels), 1)).astype(np.int8)
    values, counts = np.unique(labels, return_counts=True)
    return np.full_like(labels, values[counts == counts.max()][-1])


def _labels_by_row(task: Task) -> np.ndarray:
    labels = _right_answers(task)
    return np.array(list(map(len, _entities_by_sentence(task, labels)))) if task.kind == "tags" else labels


def _answers_by_row(task: Task, answers: np.ndarray) -> np.ndarray:
    """Turns a sentence's tags into two counts: the entities that were found exactly, and all that were found."""
    if task.kind == "labels":  # Labels that only the test rows have are never given.
        return np.pad(answers, [(0, 0), (0, len(task.labels) - answers.shape[1])])
    if task.kind != "tags":
        return answers
    pairs = zip(_entities_by_sentence(task, answers), _entities_by_sentence(task, _right_answers(task)), strict=True)
    return np.array([(len(found & wanted), len(found)) for found, wanted in pairs])


def _entities_by_sentence(task: Task, tags: np.ndarray) -> list[set[Entity]]:
    ends = np.cumsum([len(example.first) for example in task.dev])
    return [set(entities_of(sentence.tolist())) for sentence in np.split(np.array(task.labels)[tags], ends[:-1])]
