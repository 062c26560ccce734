"""Runs an export and its source on the same rows, and compares their answers, scores, speeds and sizes."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.preprocessing import normalize

from bert_core.errors import UserError
from bert_core.events import Progress, emit
from bert_core.hub import model_files
from bert_core.results.base import Result
from corpus.labelled.label_spelling import class_name
from corpus.labelled.task import Task
from training.evaluation.retrieval import mean_metrics, scores_by_query, vector_search
from training.evaluation.scores import metrics_of
from training.prediction.predictor import Predictor, Texts

ROWS_AT_ONCE, MOST_DOCUMENTS = 128, 256
SAME_COSINE, SAME_SCORE = 0.99, 0.1
"""Two vectors agree above this cosine, and two scores within this share of the scores' standard deviation."""
SENTENCES = [
    "The export reads this sentence, and so does its source.",
    "Prices rose by 3.5% in March, the ministry said on Tuesday.",
    "I would not buy it again: it broke within a week!",
    "Patients with asthma were given the new drug for twelve months.",
    "Where is the nearest station?",
    "A wonderful film, warm and funny from its first scene to its last.",
    "The committee will meet in Geneva to discuss the treaty.",
    "Install the package, restart the server, and check its log for errors.",
]
"""Where there is no dev set, the rows are made from these."""


class Measured(Result):
    size_bytes: int
    rows_per_second: float
    scores: dict[str, float]
    """These are the task's metrics on the dev set, if there is one."""


class Comparison(Result):
    source: Measured
    export: Measured
    rows: int
    agreement: float
    """The two give the same answer to this share of the rows."""
    task: str | None


class _Run(NamedTuple):
    outputs: np.ndarray
    measured: Measured


def compare_export(source: Path, export: Path, task: Task | None) -> Comparison:
    """Both run on the CPU, with all its cores."""
    ours = Predictor(source, torch.device("cpu"))
    if task and ours.kind != ("embedding" if task.kind == "retrieval" else task.kind):
        raise UserError(f"The model cannot be scored on {task.name}, since it was not made for a task of that kind.")
    rows = _rows_of(task) if task else _made_up_rows(ours)
    before, after = _run(ours, source, rows, task, "source"), _run(Predictor(export), export, rows, task, "export")
    agreement = float(np.mean(_agree(ours, before.outputs, after.outputs, rows)))
    return Comparison(
        source=before.measured, export=after.measured, rows=len(rows), agreement=agreement, task=task and task.name
    )


def _rows_of(task: Task) -> list[Texts]:
    if task.kind == "retrieval":
        return [(text, None) for text in task.documents[:: -(-len(task.documents) // MOST_DOCUMENTS)]]
    return [(example.first, example.second) for example in task.dev]


def _made_up_rows(model: Predictor) -> list[Texts]:
    texts = [
        " ".join((SENTENCES * 2)[first : first + count]) for first in range(len(SENTENCES)) for count in range(1, 9)
    ]
    return [
        (text.split() if model.kind == "tags" else text, text[:60] if model.inputs.texts == 2 else None)
        for text in texts
    ]


def _run(model: Predictor, folder: Path, rows: list[Texts], task: Task | None, name: str) -> _Run:
    model.outputs(rows[:8])  # The first call sets up memory and kernels.
    parts, started = [], time.perf_counter()
    for first in range(0, len(rows), ROWS_AT_ONCE):
        parts.append(model.outputs(rows[first : first + ROWS_AT_ONCE]))
        emit(
            Progress(
                label=f"Running the {name}", done=min(first + ROWS_AT_ONCE, len(rows)), total=len(rows), unit="rows"
            )
        )
    speed, outputs = len(rows) / (time.perf_counter() - started), np.concatenate(parts)
    size, scores = (
        sum(file.stat().st_size for file in model_files(folder)),
        _scores(model, outputs, task) if task else {},
    )
    return _Run(outputs, Measured(size_bytes=size, rows_per_second=speed, scores=scores))


def _scores(model: Predictor, outputs: np.ndarray, task: Task) -> dict[str, float]:
    if task.kind == "retrieval":
        return mean_metrics(scores_by_query(vector_search(task, model), task.dev))
    if task.kind == "score":
        return metrics_of(task, outputs[:, 0])
    # A task that the user gave may number its labels in another order, and lack some of the model's.
    ours, theirs = (
        [name if set(model.labels) == set(task.labels) else class_name(name) for name in names]
        for names in (model.labels, task.labels)
    )
    if not set(ours) & set(theirs):
        raise UserError(f"The model has none of the labels of {task.name}. It has {', '.join(model.labels[:5])}.")
    added = [label for label, name in zip(model.labels, ours, strict=True) if name not in theirs]
    theirs += [name for name in ours if name not in theirs]
    task, numbers = task.model_copy(update={"labels": (*task.labels, *added)}), np.array(list(map(theirs.index, ours)))
    if task.kind == "labels":
        table = np.zeros((len(outputs), len(theirs)), np.int8)
        table[:, numbers] = outputs > 0
        return metrics_of(task, table)
    return metrics_of(task, numbers[model.best_labels(outputs)])


def _agree(model: Predictor, ours: np.ndarray, theirs: np.ndarray, rows: list[Texts]) -> np.ndarray:
    """Tells for each row whether both outputs give the same answer."""
    if model.kind == "embedding":
        return np.asarray((normalize(ours) * normalize(theirs)).sum(1) > SAME_COSINE)
    if model.kind == "score":
        return np.asarray(np.isclose(ours, theirs, atol=SAME_SCORE * ours.std()))
    if model.kind == "labels":
        return np.asarray(((ours > 0) == (theirs > 0)).all(1))
    is_same = ours.argmax(1) == theirs.argmax(1)
    if model.kind == "classes":
        return np.asarray(is_same)
    return np.array([words.all() for words in np.split(is_same, np.cumsum([len(words) for words, _ in rows])[:-1])])
