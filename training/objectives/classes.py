"""Sequence classification and regression: one class or one score for each text, or for each pair of texts."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import transformers

from corpus.labelled.task import Example
from training.data.batch import Batch
from training.data.task_rows import LABEL, labelled_rows
from training.objectives.fine_tuning import FineTuning
from training.objectives.heads import Classifier


class Classification(FineTuning):
    model_class = transformers.AutoModelForSequenceClassification
    head_class = Classifier

    def rows_of(self, examples: list[Example]) -> pa.Table:
        return labelled_rows(examples, self.tokenizer, self.row_length)

    def batch_of(self, rows: pa.Table) -> Batch:
        return Batch.of(rows, LABEL)

    def answers(self, examples: list[Example]) -> np.ndarray:
        answers = np.zeros(len(examples), int)
        for part, logits in self.logits(self.rows_of(examples)):
            answers[part] = logits.argmax(1).numpy()
        return answers


class Regression(Classification):
    """Learns the scores in standard units, so that prices need no other learning rate than star ratings."""

    @cached_property
    def _mean_and_deviation(self) -> tuple[float, float]:
        scores = self.train_rows[LABEL].to_numpy()
        return float(scores.mean()), float(scores.std()) or 1.0

    def batch_of(self, rows: pa.Table) -> Batch:
        mean, deviation = self._mean_and_deviation
        scores = (rows[LABEL].to_numpy() - mean) / deviation
        return replace(Batch.of(rows, LABEL), sequence_labels=torch.from_numpy(scores).float())

    def answers(self, examples: list[Example]) -> np.ndarray:
        mean, deviation = self._mean_and_deviation
        answers = np.zeros(len(examples))
        for part, logits in self.logits(self.rows_of(examples)):
            answers[part] = (logits[:, 0] * deviation + mean).numpy()
        return answers

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        """Rescales the last layer first, so that the saved model answers in the task's own units."""
        mean, deviation = self._mean_and_deviation
        last_layer = [each for each in self.model.modules() if isinstance(each, torch.nn.Linear)][-1]
        last_layer.weight.mul_(deviation)
        if last_layer.bias is not None:
            last_layer.bias.mul_(deviation).add_(mean)
        self.model.config.problem_type = "regression"
        super().save(folder)
