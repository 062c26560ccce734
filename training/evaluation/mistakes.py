"""Breaks one model's answers on a dev set down by class, and finds its most confident mistakes."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from bert_core.scores.breakdown import Breakdown, ClassScores, Confusion, Mistake
from corpus.labelled.entities import entities_of
from corpus.labelled.task import Example, Task

MOST_MISTAKES, EXCERPT_CHARACTERS = 20, 300

Mention = tuple[str, int, int]
"""This is a class with the first word and the end of what it is given to. For a whole row, both are 0."""


class _Row(NamedTuple):
    example: Example
    wanted: set[Mention]
    found: set[Mention]
    confidence: float
    """This is the highest probability among the row's wrong answers."""


def break_down(task: Task, answers: np.ndarray, confidences: np.ndarray) -> Breakdown:
    """`confidences` has the probability of each of the `answers`."""
    if task.kind == "score":
        errors = np.abs(answers - np.array([example.label for example in task.dev]))
        worst = [(task.dev[row], answers[row]) for row in np.argsort(-errors, kind="stable")[:MOST_MISTAKES]]
        mistakes = [
            Mistake(text=_excerpt(example), label=f"{example.label:g}", answer=f"{answer:.4g}", confidence=None)
            for example, answer in worst
        ]
        return Breakdown(classes=[], confusions=[], mistakes=mistakes)
    rows = list(_rows(task, answers, confidences))
    confusions = Counter(pair for row in rows for pair in _confusions(row))
    wrong = sorted((row for row in rows if row.wanted != row.found), key=lambda row: -row.confidence)
    return Breakdown(
        classes=_class_scores(rows),
        confusions=[Confusion(label=label, answer=answer, count=n) for (label, answer), n in confusions.most_common()],
        mistakes=list(map(_mistake, wrong[:MOST_MISTAKES])),
    )


def _rows(task: Task, answers: np.ndarray, confidences: np.ndarray) -> Iterator[_Row]:
    def mentions(numbers: np.ndarray) -> set[Mention]:
        if task.kind == "tags":
            return set(entities_of([task.labels[number] for number in numbers]))
        return {
            (task.labels[number], 0, 0) for number in (np.flatnonzero(numbers) if task.kind == "labels" else numbers)
        }

    labels = task.label_table(task.dev) if task.kind == "labels" else [np.array(each.classes) for each in task.dev]
    ends = np.cumsum(list(map(len, labels)))[:-1]
    by_row = (np.split(values.ravel(), ends) for values in (answers, confidences))
    for example, wanted, found, sureness in zip(task.dev, labels, *by_row, strict=True):
        yield _Row(example, mentions(wanted), mentions(found), float(sureness[wanted != found].max(initial=0)))


def _class_scores(rows: list[_Row]) -> list[ClassScores]:
    """Lists the classes that occur among the labels or the answers, the largest first."""
    wanted = Counter(name for row in rows for name, *_ in row.wanted)
    found = Counter(name for row in rows for name, *_ in row.found)
    right = Counter(name for row in rows for name, *_ in row.wanted & row.found)
    return [
        ClassScores(
            name=name,
            rows=wanted[name],
            precision=right[name] / max(found[name], 1),
            recall=right[name] / max(wanted[name], 1),
            f1=2 * right[name] / (wanted[name] + found[name]),
        )
        for name in sorted(wanted | found, key=lambda name: (-wanted[name], name))
    ]


def _confusions(row: _Row) -> Iterator[tuple[str | None, str | None]]:
    """Pairs each missed label with each wrong answer in the same place, and each right answer with itself."""
    yield from ((name, name) for name, *_ in sorted(row.wanted & row.found))
    for place in sorted({mention[1:] for mention in row.wanted ^ row.found}):
        missed: list[str | None] = [each[0] for each in sorted(row.wanted - row.found) if each[1:] == place]
        wrong: list[str | None] = [each[0] for each in sorted(row.found - row.wanted) if each[1:] == place]
        yield from product(missed or [None], wrong or [None])


def _mistake(row: _Row) -> Mistake:
    def listed(mentions: set[Mention]) -> str:
        in_order = sorted(mentions, key=lambda mention: (mention[1], mention[0]))
        return ", ".join(
            f"{' '.join(row.example.first[start:end])} ({name})" if end else name for name, start, end in in_order
        )

    return Mistake(
        text=_excerpt(row.example), label=listed(row.wanted), answer=listed(row.found), confidence=row.confidence
    )


def _excerpt(example: Example) -> str:
    cut = (text if len(text) <= EXCERPT_CHARACTERS else f"{text[:EXCERPT_CHARACTERS]}…" for text in example.texts)
    return " ▪ ".join(cut)
