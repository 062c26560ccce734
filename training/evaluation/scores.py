"""Scores a model's answers on a task's dev set. Importing this loads no torch."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from bert_core.files import json_digest
from bert_core.scores.answers import Answers
from bert_core.scores.bootstrap import Side, compare
from bert_core.scores.metrics import METRICS, measure
from bert_core.storage.manifest import Counters
from corpus.labelled.entities import OUTSIDE
from corpus.labelled.task import Task

Entity = tuple[str, int, int]


def score(task: Task, answers: np.ndarray) -> dict[str, float]:
    """`answers` has one for each dev row, or for each of their words."""
    by_row, labels = _answers_by_row(task, answers), _labels_by_row(task)
    return {name: measure(METRICS[name], by_row, labels) for name in task.metrics}


def floor(task: Task) -> dict[str, float]:
    """Returns the scores of always giving the dev set's commonest answer."""
    return score(task, _commonest_answers(task))


def record_scores(task: Task, seeds: list[Counters], folder: Path) -> Counters:
    """Writes the seeds' `answers` into an output's folder, and returns the task's scores for its counters."""
    metric, labels = task.metrics[0], _labels_by_row(task)
    answers = np.array([_answers_by_row(task, np.array(seed["answers"])) for seed in seeds])
    dev = json_digest([task.labels, task.dev])
    Answers(dev=dev, metric=metric, labels=labels.tolist(), seeds=answers.tolist()).write(folder, task.name)

    commonest = Side(_answers_by_row(task, _commonest_answers(task))[None], is_fixed=True)
    scores = {name: [seed[name] for seed in seeds] for name in task.metrics}
    return {
        **{name: fmean(values) for name, values in scores.items()},
        "spread": {name: stdev(values) if len(seeds) > 1 else None for name, values in scores.items()},
        "floor": floor(task),
        "gain_over_floor": compare(METRICS[metric], Side(answers), commonest, labels).model_dump(),
        "rows": task.row_counts(),
        "seeds": [{name: value for name, value in seed.items() if name != "answers"} for seed in seeds],
    }


def _right_answers(task: Task) -> np.ndarray:
    return np.concatenate([np.atleast_1d(example.label) for example in task.dev])


def _commonest_answers(task: Task) -> np.ndarray:
    values, counts = np.unique(labels := _right_answers(task), return_counts=True)
    return np.full_like(labels, values[counts == counts.max()][-1])


def _labels_by_row(task: Task) -> np.ndarray:
    labels = _right_answers(task)
    return np.array(list(map(len, _entities_by_sentence(task, labels)))) if task.kind == "tags" else labels


def _answers_by_row(task: Task, answers: np.ndarray) -> np.ndarray:
    """A sentence's tags become two counts: its entities with the type and both ends right, and all that were found."""
    if task.kind != "tags":
        return answers
    pairs = zip(_entities_by_sentence(task, answers), _entities_by_sentence(task, _right_answers(task)), strict=True)
    return np.array([(len(found & wanted), len(found)) for found, wanted in pairs])


def _entities_by_sentence(task: Task, tags: np.ndarray) -> list[set[Entity]]:
    ends = np.cumsum([len(example.first) for example in task.dev])
    return [_entities(sentence.tolist()) for sentence in np.split(np.array(task.labels)[tags], ends[:-1])]


def _entities(tags: Sequence[str]) -> set[Entity]:
    """Reads tags as CoNLL's script does: an inside tag with no beginning starts an entity."""
    entities, start = set(), 0
    for at, (before, tag) in enumerate(pairwise([OUTSIDE, *tags, OUTSIDE])):
        if not (before[0] in "BI" and tag[0] in "IEL" and before[2:] == tag[2:]):
            if before != OUTSIDE:
                entities.add((before[2:], start, at))
            start = at
    return entities
