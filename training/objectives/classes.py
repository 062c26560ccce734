"""Sequence classification and regression: a class, several labels or a score for each text or pair of texts."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import torch
import transformers
from torch import Tensor
from torch.nn.functional import cross_entropy

from corpus.labelled.task import Example
from corpus.samples.ragged_arrays import flatten
from training.data.batch import Batch
from training.data.task_rows import LABEL, labelled_rows
from training.evaluation.fitting import class_weights, label_weights
from training.evaluation.scores import metrics_of
from training.objectives.fine_tuning import Answered, FineTuning
from training.objectives.heads import Classifier, Labeller

THRESHOLDS = sorted((quarters / 4 for quarters in range(-12, 13)), key=abs)
"""These logits are tried as the threshold for a label. Of equally good ones, the nearest to 0 is taken."""
CONFIDENCE_FACTORS = [2 ** (-quarters / 4) for quarters in range(17)]
"""A classifier's logits are multiplied by one of these, from 1 to 1/16, which changes no answer."""


class SequenceTuning(FineTuning):
    """What the tasks with one line of outputs for each row share."""

    model_class = transformers.AutoModelForSequenceClassification
    head_class = Classifier

    def rows_of(self, examples: list[Example]) -> pa.Table:
        return labelled_rows(examples, self.tokenizer, self.row_length)

    def outputs(self, examples: list[Example]) -> Tensor:
        outputs = torch.zeros(len(examples), self.model.config.num_labels, dtype=torch.float64)
        for part, logits in self.logits(self.rows_of(examples)):
            outputs[part] = logits.double()
        return outputs

    @property
    def last_layer(self) -> torch.nn.Linear:
        return [each for each in self.model.modules() if isinstance(each, torch.nn.Linear)][-1]

    @torch.no_grad()
    def change_outputs(self, factor: float = 1, shift: float = 0) -> None:
        """Multiplies the model's outputs and then shifts them, by changing its last layer."""
        self.last_layer.weight.mul_(factor)
        if self.last_layer.bias is not None:
            self.last_layer.bias.mul_(factor).add_(shift)


class Classification(SequenceTuning):
    def batch_of(self, rows: pa.Table) -> Batch:
        return Batch.of(rows, LABEL)

    def answered(self, examples: list[Example]) -> Answered:
        probabilities = self.outputs(examples).softmax(1).numpy()
        return Answered(probabilities.argmax(1), probabilities.max(1))

    def weigh_rare_classes(self) -> None:
        self.head.class_weights = torch.from_numpy(class_weights(self.task)).float().to(self.ranks.device)

    def temper_confidence(self) -> None:
        outputs, labels = self.outputs(self.task.dev), torch.tensor([example.label for example in self.task.dev])
        self.change_outputs(min(CONFIDENCE_FACTORS, key=lambda factor: cross_entropy(factor * outputs, labels).item()))


class MultiLabel(SequenceTuning):
    """Gives a row each label whose output passes one threshold, which is chosen on the validation rows."""

    head_class = Labeller
    problem_type = "multi_label_classification"
    _threshold = 0.0

    def batch_of(self, rows: pa.Table) -> Batch:
        labels, counts = flatten(rows[LABEL].cast(pa.list_(pa.int32())))
        table = np.zeros((len(rows), len(self.task.labels)), np.int64)
        known = labels < table.shape[1]  # The test rows may have others.
        table[np.repeat(np.arange(len(rows)), counts)[known], labels[known]] = 1
        return replace(Batch.of(rows), sequence_labels=torch.from_numpy(table))

    def answered(self, examples: list[Example]) -> Answered:
        margins = self.outputs(examples) - self._threshold
        return Answered((margins > 0).numpy().astype(np.int8), margins.abs().sigmoid().numpy())

    def weigh_rare_classes(self) -> None:
        self.head.class_weights = torch.from_numpy(label_weights(self.task)).float().to(self.ranks.device)

    def choose_threshold(self) -> None:
        if self.last_layer.bias is None:  # The saved model could not keep the threshold.
            return
        outputs = self.outputs(self.task.dev).numpy()
        self._threshold = max(THRESHOLDS, key=lambda at: fmean(metrics_of(self.task, 1 * (outputs > at)).values()))

    def save(self, folder: Path) -> None:
        """Moves the threshold into the last layer, so that the saved model's labels are those above one half."""
        self.change_outputs(shift=-self._threshold)
        super().save(folder)


class Regression(SequenceTuning):
    """Learns the scores in standard units, so that prices need no other learning rate than star ratings."""

    problem_type = "regression"

    @cached_property
    def _mean_and_deviation(self) -> tuple[float, float]:
        scores = self.train_rows[LABEL].to_numpy()
        return float(scores.mean()), float(scores.std()) or 1.0

    def batch_of(self, rows: pa.Table) -> Batch:
        mean, deviation = self._mean_and_deviation
        scores = (rows[LABEL].to_numpy() - mean) / deviation
        return replace(Batch.of(rows, LABEL), sequence_labels=torch.from_numpy(scores).float())

    def answered(self, examples: list[Example]) -> Answered:
        mean, deviation = self._mean_and_deviation
        return Answered(self.outputs(examples).numpy()[:, 0] * deviation + mean, confidences=np.empty(0))

    def save(self, folder: Path) -> None:
        """Rescales the last layer first, so that the saved model answers in the task's own units."""
        mean, deviation = self._mean_and_deviation
        self.change_outputs(deviation, mean)
        super().save(folder)
