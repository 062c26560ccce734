"""The tasks' metrics, computed for many weightings of the same rows at once.

Each function takes an answer and a label for each row, and `weights` of shape (weightings, rows), which say how often
each row counts. It returns one score for each weighting. An undefined score, as of a model with one answer, is 0.
"""

from collections.abc import Callable

import numpy as np

from bert_core.results.scores import RANKING_METRICS

Metric = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
ROUNDING = 1e-12
"""A variance below this share of the mean square is rounding error, and the values are all the same."""


def accuracy(answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _divide(weights @ (answers == labels), weights.sum(1))


def f1(answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the F1 score of class 1."""
    found, wanted = answers == 1, labels == 1
    return _divide(2 * weights @ (found & wanted), weights @ found + weights @ wanted)


def micro_f1(answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    right, occurrences = _counts_by_class(answers, labels, weights)
    return _divide(2 * right.sum(1), occurrences.sum(1))


def macro_f1(answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the mean F1 score of the classes that occur among the answers or the labels."""
    right, occurrences = _counts_by_class(answers, labels, weights)
    return _divide(_divide(2 * right, occurrences).sum(1), np.count_nonzero(occurrences, axis=1))


def pearson(answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns Pearson's correlation, which for two classes equals Matthews' coefficient."""
    shares = weights / weights.sum(1, keepdims=True)
    (first, first_deviation), (second, second_deviation) = _centred(answers, shares), _centred(labels, shares)
    return _divide((shares * first * second).sum(1), first_deviation * second_deviation)


def spearman(answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return pearson(_ranks(answers, weights), _ranks(labels, weights), weights)


def entity_f1(answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row is a sentence. Its answer counts the right and the found entities, and its label the true ones."""
    return _divide(2 * weights @ answers[:, 0], weights @ (answers[:, 1] + labels))


def mean_of_column(column: int) -> Metric:
    """In retrieval, a query's answer is its own value of each metric."""
    return lambda answers, labels, weights: _divide(weights @ answers[:, column], weights.sum(1))


def ratio(sums: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Divides one total by another, such as the summed loss by the number of masked words."""
    return _divide(weights @ sums, weights @ counts)


METRICS: dict[str, Metric] = {
    "accuracy": accuracy,
    "f1": f1,
    "micro_f1": micro_f1,
    "macro_f1": macro_f1,
    "matthews": pearson,
    "pearson": pearson,
    "spearman": spearman,
    "entity_f1": entity_f1,
    **{name: mean_of_column(column) for column, name in enumerate(RANKING_METRICS)},
}


def measure(metric: Metric, answers: np.ndarray, labels: np.ndarray) -> float:
    """Returns the plain score, in which each row counts once."""
    return float(metric(answers, labels, np.ones((1, len(labels))))[0])


def _divide(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    quotients: np.ndarray = np.divide(above, below, out=np.zeros(above.shape), where=below > 0)
    return quotients


def _counts_by_class(answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counts each class's right answers, and its answers and labels together.

    A row has either the number of its one class, or a 0 or a 1 for every class.
    """
    if labels.ndim == 2:
        return weights @ (answers * labels).astype(float), weights @ (answers + labels).astype(float)
    classes = int(max(answers.max(), labels.max())) + 1
    right = _sums_by(labels, weights * (answers == labels), classes)
    return right, _sums_by(answers, weights, classes) + _sums_by(labels, weights, classes)


def _sums_by(groups: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Returns the total weight of each of `count` groups, for each weighting."""
    cells = groups + count * np.arange(len(weights))[:, None]
    return np.bincount(cells.ravel(), weights.ravel(), count * len(weights)).reshape(-1, count)


def _centred(values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the values less their mean, and their standard deviation."""
    values = values - values.mean()
    mean = (shares * values).sum(1)
    centred = values - mean[:, None]
    variance = (shares * centred**2).sum(1)
    return centred, np.sqrt(variance) * (variance > ROUNDING * mean**2)


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns each value's rank in each weighting. Equal values share their mean rank."""
    distinct, places = np.unique(values, return_inverse=True)
    counts = _sums_by(places, weights, len(distinct))
    ranks: np.ndarray = (counts.cumsum(1) - (counts - 1) / 2)[:, places]
    return ranks
