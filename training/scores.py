"""The tasks' metrics. Where one is undefined, as for a model with one answer, it is 0."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean, stdev

import numpy as np

from bert_core.manifest import Counters
from corpus.evaluation.entities import OUTSIDE
from corpus.evaluation.task import Task

Entity = tuple[str, int, int]


def accuracy(answers: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(answers == labels))


def f1(answers: np.ndarray, labels: np.ndarray, positive: int = 1) -> float:
    found, wanted = answers == positive, labels == positive
    return float(2 * np.sum(found & wanted) / max(found.sum() + wanted.sum(), 1))


def macro_f1(answers: np.ndarray, labels: np.ndarray) -> float:
    return fmean(f1(answers, labels, each) for each in np.union1d(answers, labels))


def pearson(answers: np.ndarray, labels: np.ndarray) -> float:
    """Of two classes, this is Matthews' coefficient."""
    return (
        float(np.corrcoef(answers, labels)[0, 1])
        if answers.min() < answers.max() and labels.min() < labels.max()
        else 0.0
    )


def spearman(answers: np.ndarray, labels: np.ndarray) -> float:
    return pearson(_ranks(answers), _ranks(labels))


def entity_f1(answers: np.ndarray, labels: np.ndarray) -> float:
    """Of the tags' names. An entity counts only with its type and both its ends right."""
    found, wanted = _entities(answers.tolist()), _entities(labels.tolist())
    return 2 * len(found & wanted) / max(len(found) + len(wanted), 1)


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "accuracy": accuracy,
    "f1": f1,
    "macro_f1": macro_f1,
    "matthews": pearson,
    "pearson": pearson,
    "spearman": spearman,
    "entity_f1": entity_f1,
}


def score(task: Task, answers: np.ndarray) -> dict[str, float]:
    """`answers` has one for each dev row, or for each of their words."""
    labels = _dev_labels(task)
    if task.kind == "tags":  # an outside tag between sentences keeps their entities apart
        ends = np.cumsum([len(example.first) for example in task.dev])
        answers, labels = (np.insert(np.array(task.labels)[tags], ends, OUTSIDE) for tags in (answers, labels))
    return {name: METRICS[name](answers, labels) for name in task.metrics}


def floor(task: Task) -> dict[str, float]:
    """The scores of always giving the dev set's commonest answer."""
    values, counts = np.unique(labels := _dev_labels(task), return_counts=True)
    return score(task, np.full_like(labels, values[counts == counts.max()][-1]))


def over_seeds(task: Task, seeds: list[Counters]) -> Counters:
    """The means, the standard deviations, the floor, and each seed's own."""
    scores = {name: [seed[name] for seed in seeds] for name in task.metrics}
    return {
        **{name: fmean(values) for name, values in scores.items()},
        "spread": {name: stdev(values) if len(seeds) > 1 else None for name, values in scores.items()},
        "floor": floor(task),
        "rows": {"train": len(task.train), "dev": len(task.dev)},
        "seeds": seeds,
    }


def _dev_labels(task: Task) -> np.ndarray:
    return np.concatenate([np.atleast_1d(example.label) for example in task.dev])


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: np.ndarray = (counts.cumsum() - (counts - 1) / 2)[places]
    return ranks


def _entities(tags: Sequence[str]) -> set[Entity]:
    """As CoNLL's script reads them: an inside tag with no beginning starts an entity."""
    entities, start = set(), 0
    for at, (before, tag) in enumerate(pairwise([OUTSIDE, *tags, OUTSIDE])):
        if not (before[0] in "BI" and tag[0] in "IE" and before[2:] == tag[2:]):
            if before != OUTSIDE:
                entities.add((before[2:], start, at))
            start = at
    return entities
