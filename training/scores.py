"""Accuracy and F1 of a two-class task."""

import numpy as np


def score(predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    true_positives = int(np.sum((predictions == 1) & (labels == 1)))
    positives = int(np.sum(predictions == 1) + np.sum(labels == 1))
    return {"accuracy": float(np.mean(predictions == labels)), "f1": 2 * true_positives / max(positives, 1)}


def majority_floor(labels: np.ndarray) -> dict[str, float]:
    """The scores of always giving the commonest answer."""
    return score(np.full_like(labels, int(labels.mean() >= 0.5)), labels)
