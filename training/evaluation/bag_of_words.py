"""The simple baseline for classes and labels: a linear classifier on the TF-IDF weights of words and word pairs."""

import unicodedata
import warnings
from statistics import fmean
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from corpus.labelled.entities import WORD
from corpus.labelled.task import Example, Task
from training.evaluation.fitting import class_weights, with_validation_rows
from training.evaluation.scores import metrics_of

MOST_FEATURES, MOST_ROWS = 100_000, 100_000
STRENGTHS = (1.0, 0.1, 10.0)
"""These are the values of the classifier's `C` that are tried. The first serves if there are no validation rows."""


class BagOfWords:
    """Gets the care that a model gets: the same class weights, and a setting that is chosen on validation rows."""

    def __init__(self, task: Task) -> None:
        task = task.model_copy(update={"train": _sample(task.train)})
        self._words = TfidfVectorizer(
            preprocessor=lambda text: unicodedata.normalize("NFC", text).lower(),
            token_pattern=WORD,
            ngram_range=(1, 2),
            sublinear_tf=True,
            max_features=MOST_FEATURES,
        ).fit(text for example in task.train for text in example.texts)
        self._classifier = self._fitted(task, self._best_strength(with_validation_rows(task, 0)))

    def answers(self, examples: list[Example]) -> np.ndarray:
        return np.asarray(self._classifier.predict(self._features(examples)))

    def _best_strength(self, task: Task) -> float:
        if not task.dev:
            return STRENGTHS[0]
        features = self._features(task.dev)

        def score(strength: float) -> float:
            return fmean(metrics_of(task, self._fitted(task, strength).predict(features)).values())

        return max(STRENGTHS, key=score)

    def _fitted(self, task: Task, strength: float) -> Any:
        features = self._features(task.train)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # A label may be rare, or hard to fit.
            if task.kind == "labels":
                for_each_label = LinearSVC(C=strength, class_weight="balanced", random_state=0)
                return OneVsRestClassifier(for_each_label).fit(features, task.label_table(task.train))
            labels = np.array([example.label for example in task.train])
            return LinearSVC(C=strength, random_state=0).fit(features, labels, class_weights(task)[labels])

    def _features(self, examples: list[Example]) -> Any:
        """A pair of texts is described by the words that they share, those in which they differ, and their cosine."""
        first, *others = map(self._words.transform, zip(*(example.texts for example in examples), strict=True))
        if not others:
            return first
        shared = first.multiply(others[0])
        return sparse.hstack([shared, abs(first - others[0]), sparse.csr_matrix(shared.sum(1))], "csr")


def _sample(examples: list[Example]) -> list[Example]:
    chosen = np.random.default_rng(0).permutation(len(examples))[:MOST_ROWS]
    return [examples[row] for row in np.sort(chosen)]
