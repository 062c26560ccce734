"""Scores an embedder on a retrieval task, beside BM25 and a random order. The metrics are defined as in trec_eval."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import snowballstemmer
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer
from sklearn.preprocessing import normalize

from bert_core.events import Progress, emit
from bert_core.files import json_digest
from bert_core.results.scores import RANKING_METRICS, RowCounts, TaskScores
from bert_core.scores.answers import Answers
from bert_core.scores.bootstrap import Side, compare
from bert_core.scores.metrics import METRICS
from corpus.labelled.entities import WORD
from corpus.labelled.task import Example, Task
from training.prediction.predictor import ROWS_AT_ONCE, Predictor

TOP, DEPTH = 10, 100
"""nDCG and MRR look at the top of a ranking, and recall at all of it."""
K1, B = 1.2, 0.75
"""These are BM25's usual constants, which are Lucene's and Elasticsearch's too."""
QUERIES_AT_ONCE = 64

Search = Callable[[list[str]], np.ndarray]
"""A search gives each query a score for each document. One that it does not find at all gets minus infinity."""


def score_retrieval(task: Task, model: Predictor, folder: Path) -> TaskScores:
    """Writes each query's scores into an output's folder, and returns the task's."""
    searches = {"ours": vector_search(task, model), "bm25": bm25_search(task.documents), "floor": _random_search(task)}
    fields = {"length": model.length, "cut_rows": RowCounts(train=0, dev=model.cut_rows), "seeds": []}
    on_test = {"test": _score_split(task.on_test, searches, folder, "test", fields)} if task.on_test else {}
    return _score_split(task, searches, folder, "dev", fields | on_test)


def vector_search(task: Task, model: Predictor) -> Search:
    """Ranks by the cosine. It embeds all documents at once."""
    parts, total = [], len(task.documents)
    for start in range(0, total, ROWS_AT_ONCE):
        emit(Progress(label=f"Embedding {task.name}", done=start, total=total, unit="documents"))
        parts.append(normalize(model.embed(task.documents[start : start + ROWS_AT_ONCE], "document")))
    emit(Progress(label=f"Embedding {task.name}", done=total, total=total, unit="documents"))
    documents = np.concatenate(parts)
    return lambda queries: model.embed(queries, "query") @ documents.T


def bm25_search(documents: list[str]) -> Search:
    """Stems the words and drops stop words as for English, which leaves most other languages as they are."""
    stem = cache(snowballstemmer.stemmer("english").stemWord)

    def terms(text: str) -> list[str]:
        words = re.findall(WORD, unicodedata.normalize("NFC", text).lower())
        return [stem(word) for word in words if word[0].isalnum() and word not in ENGLISH_STOP_WORDS] or [""]

    counter = CountVectorizer(analyzer=terms, dtype=np.float32)
    weights = counter.fit_transform(documents)
    lengths, holders = np.asarray(weights.sum(1)).ravel(), np.bincount(weights.indices)
    rarity = np.log1p((len(documents) - holders + 0.5) / (holders + 0.5))
    damping = np.repeat(K1 * (1 - B + B * lengths / lengths.mean()), np.diff(weights.indptr))
    weights.data = rarity[weights.indices] * weights.data / (weights.data + damping)

    def search(queries: list[str]) -> np.ndarray:
        scores = (weights @ counter.transform(queries).T).T.toarray()
        return np.where(scores > 0, scores, -np.inf)

    return search


def scores_by_query(search: Search, queries: list[Example]) -> np.ndarray:
    """Returns a row for each query, with its value of each of `RANKING_METRICS`."""
    return np.array(
        [_metrics(ranking, query) for ranking, query in zip(rankings(search, queries), queries, strict=True)]
    )


def rankings(search: Search, queries: list[Example]) -> Iterator[list[int]]:
    """Yields the numbers of each query's best documents, the best first."""
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        for scores in search([query.texts[0] for query in queries[start : start + QUERIES_AT_ONCE]]):
            best = np.sort(np.argpartition(-scores, min(DEPTH, len(scores)) - 1)[:DEPTH])
            yield [int(number) for number in best[np.argsort(-scores[best], kind="stable")] if scores[number] > -np.inf]


def mean_metrics(by_query: np.ndarray) -> dict[str, float]:
    return dict(zip(RANKING_METRICS, by_query.mean(0).tolist(), strict=True))


def _metrics(ranking: list[int], query: Example) -> tuple[float, float, float]:
    grades = query.label
    assert isinstance(grades, dict)
    gains = [grades.get(number, 0) for number in ranking]
    first_hit = next((rank for rank, gain in enumerate(gains[:TOP], 1) if gain), np.inf)
    ndcg = _discounted(gains) / _discounted(sorted(grades.values(), reverse=True))
    return ndcg, np.count_nonzero(gains) / len(grades), 1 / first_hit


def _discounted(gains: list[int]) -> float:
    return float(sum(gain / np.log2(rank + 1) for rank, gain in enumerate(gains[:TOP], 1)))


def _random_search(task: Task) -> Search:
    random = np.random.default_rng(0)
    return lambda queries: random.random((len(queries), len(task.documents)))


def _score_split(
    task: Task, searches: dict[str, Search], folder: Path, split: str, fields: dict[str, Any]
) -> TaskScores:
    by_query = {name: scores_by_query(search, task.dev) for name, search in searches.items()}
    ours, metric, labels = by_query.pop("ours"), task.metrics[0], np.ones(len(task.dev), int)
    dev = json_digest([task.documents, task.dev])
    Answers(dev=dev, metric=metric, labels=labels.tolist(), seeds=[ours.tolist()]).write(folder, task.name, split)
    references: dict[str, Any] = {}
    for name, theirs in by_query.items():
        gain = compare(METRICS[metric], Side(ours[None], is_fixed=True), Side(theirs[None], is_fixed=True), labels)
        references |= {name: mean_metrics(theirs), f"gain_over_{name}": gain}
    return TaskScores.of(mean_metrics(ours), rows=task.row_counts(), **references, **fields)
