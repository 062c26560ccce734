"""Token classification: one tag for each word, as in named-entity recognition."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import transformers

from corpus.labelled.entities import OUTSIDE
from corpus.labelled.task import Example
from corpus.samples.ragged_arrays import flatten
from training.data.batch import IGNORED, Batch, long_tensor
from training.data.task_rows import TAGS, WORDS, tagged_rows
from training.objectives.fine_tuning import FineTuning
from training.objectives.heads import Tagger


class Tagging(FineTuning):
    model_class = transformers.AutoModelForTokenClassification
    head_class = Tagger

    def rows_of(self, examples: list[Example]) -> pa.Table:
        return tagged_rows(examples, self.tokenizer, self.row_length)

    def batch_of(self, rows: pa.Table) -> Batch:
        tags = flatten(rows[TAGS])[0]
        positions = np.flatnonzero(tags != IGNORED)
        labels = long_tensor(tags[positions])
        return replace(Batch.of(rows), masked_positions=long_tensor(positions), masked_labels=labels)

    def answers(self, examples: list[Example]) -> np.ndarray:
        """Returns a tag for each word. A word of which the tokenizer leaves nothing counts as outside any entity."""
        outside = self.task.labels.index(OUTSIDE) if OUTSIDE in self.task.labels else 0
        answers = np.full(sum(len(example.first) for example in examples), outside)
        for part, logits in self.logits(rows := self.rows_of(examples)):
            words = flatten(rows.take(part)[WORDS])[0]
            answers[words[words != IGNORED]] = logits.argmax(1).numpy()
        return answers
