"""Token classification: one tag for each word, as in named-entity recognition."""

import numpy as np
import pyarrow as pa
import transformers

from corpus.labelled.entities import OUTSIDE
from corpus.labelled.task import Example
from training.data.batch import Batch
from training.data.task_rows import tagged_batch, tagged_rows, words_of
from training.objectives.fine_tuning import Answered, FineTuning
from training.objectives.heads import Tagger


class Tagging(FineTuning):
    model_class = transformers.AutoModelForTokenClassification
    head_class = Tagger

    def rows_of(self, examples: list[Example]) -> pa.Table:
        return tagged_rows(examples, self.tokenizer, self.row_length)

    def batch_of(self, rows: pa.Table) -> Batch:
        return tagged_batch(rows)

    def answered(self, examples: list[Example]) -> Answered:
        """Returns a tag for each word. A word of which the tokenizer leaves nothing counts as outside any entity."""
        outside = self.task.labels.index(OUTSIDE) if OUTSIDE in self.task.labels else 0
        answers = np.full(sum(len(example.first) for example in examples), outside)
        confidences = np.zeros(len(answers))
        for part, logits in self.logits(rows := self.rows_of(examples)):
            words = words_of(rows.take(part))
            confidences[words], answers[words] = (each.numpy() for each in logits.softmax(1).max(1))
        return Answered(answers, confidences)
