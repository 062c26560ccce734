"""Answers texts with a finished model, which reads them as evaluation does."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
import transformers
from scipy.special import expit, softmax

from bert_core.errors import UserError
from bert_core.hub import ONNX_FILE, weights_in
from corpus.labelled.entities import OUTSIDE, WORD, entities_of, normal_tag
from corpus.labelled.task import Example
from corpus.samples.ragged_arrays import offsets_of
from training.data.task_rows import (
    TASK_INPUTS,
    TaskInputs,
    count_cut,
    labelled_rows,
    length_limit,
    load_auto_tokenizer,
    tagged_rows,
    words_of,
)
from training.devices.capabilities import best_device
from training.model.build import load_config
from training.model.pooling import Pooling
from training.prediction.runtimes import Head, OnnxRuntime, Runtime, TorchRuntime

Kind = Literal["classes", "labels", "score", "tags", "embedding"]
Texts = tuple[str | list[str], str | None]
"""This is a text or a list of words, with a pair's second text."""
Prediction = dict[str, Any]

HEADS: dict[Kind, Head] = {"classes": "sequence", "labels": "sequence", "score": "sequence", "tags": "token"}
ROWS_AT_ONCE = 512
_TEXT, _NUMBER = pa.string(), pa.float64()
_ENTITY = pa.struct({"label": _TEXT, "text": _TEXT, "start": pa.int64(), "end": pa.int64(), "score": _NUMBER})
FIELDS: dict[Kind, dict[str, pa.DataType]] = {
    "classes": {"label": _TEXT, "score": _NUMBER},
    "labels": {"labels": pa.list_(_TEXT), "scores": pa.list_(_NUMBER)},
    "score": {"score": _NUMBER},
    "tags": {"entities": pa.list_(_ENTITY)},
    "embedding": {"embedding": pa.list_(pa.float32())},
}
"""A prediction of each kind has these fields."""


class Predictor:
    def __init__(self, folder: Path, device: torch.device | None = None, kind: Kind | None = None) -> None:
        """With the `kind` "embedding", any model is used as an embedder, without the head that it may have."""
        config = load_config(folder)
        self.kind = kind or kind_of(config, folder)
        self.head: Head = HEADS.get(self.kind, "none")
        self.fields = FIELDS[self.kind]
        self.labels: list[str] = [config.id2label[number] for number in range(config.num_labels)]
        self.inputs = TaskInputs(**(getattr(config, "task_specific_params", None) or {}).get(TASK_INPUTS, {}))
        self.pooling = Pooling.of(folder if self.head == "none" else None)
        self.tokenizer = load_auto_tokenizer(folder, config)
        with torch.device("meta"):  # This needs no weights, which an ONNX export does not have in torch's form.
            skeleton = transformers.AutoModel.from_config(config)
        self.length = length_limit(skeleton, self.tokenizer, self.pooling.length if self.head == "none" else None)
        self.cut_rows = 0
        """This counts the texts so far that were longer than `length`, and lost their ends."""
        self._runtime: Runtime
        if (folder / ONNX_FILE).is_file() and not weights_in(folder):
            self._runtime = OnnxRuntime(folder, self.head, self.pooling, config)
        else:
            self._runtime = TorchRuntime(folder, self.head, self.pooling, device or best_device())

    def predict(self, rows: Sequence[Texts]) -> list[Prediction]:
        if self.kind == "tags":
            return self._entities([first for first, _ in rows])
        if self.kind == "embedding":
            return [
                {"embedding": vector.tolist()} for vector in self.embed([Example(*row, 0).texts[0] for row in rows])
            ]
        outputs = self.outputs(rows).astype(float)
        if self.kind == "score":
            return [{"score": float(row[0])} for row in outputs]
        if self.kind == "classes":
            return [{"label": self.labels[row.argmax()], "score": float(row.max())} for row in softmax(outputs, axis=1)]
        chosen = [np.argsort(-row, kind="stable")[: (row > 0).sum()] for row in outputs]
        return [
            {"labels": [self.labels[label] for label in own], "scores": expit(row[own]).tolist()}
            for row, own in zip(outputs, chosen, strict=True)
        ]

    def embed(self, texts: Sequence[str], role: str = "text") -> np.ndarray:
        """`role` is `query` or `document` in a search, for a model that wants to be told."""
        return self.outputs([(self.pooling.prepared(text, role), None) for text in texts])

    def outputs(self, rows: Sequence[Texts]) -> np.ndarray:
        """Returns the logits or the vector of each row, or for a tagger the logits of each word.

        A tagger reads a long text in several parts. A word of which the tokenizer leaves nothing has only zeros.
        """
        if len(rows) > ROWS_AT_ONCE:
            return np.concatenate(
                [self.outputs(rows[at : at + ROWS_AT_ONCE]) for at in range(0, len(rows), ROWS_AT_ONCE)]
            )
        if self.kind != "tags":
            encoded = labelled_rows([Example(*row, 0) for row in rows], self.tokenizer, self.length)
            self.cut_rows += count_cut(encoded)
            return np.concatenate(self._runtime(encoded))
        encoded = tagged_rows(
            [Example(words, None, [0] * len(words)) for words, _ in rows], self.tokenizer, self.length
        )
        logits = np.zeros((sum(len(words) for words, _ in rows), len(self.labels)), np.float32)
        logits[words_of(encoded)] = np.concatenate(self._runtime(encoded))
        return logits

    def best_labels(self, logits: np.ndarray) -> np.ndarray:
        """Returns the number of each line's likeliest label. A word that has no logits is outside any entity."""
        outside = self.labels.index(OUTSIDE) if OUTSIDE in self.labels else 0
        return np.where(logits.any(1), logits.argmax(1), outside)

    def _entities(self, texts: list[str | list[str]]) -> list[Prediction]:
        located = [_with_word_spans(text) for text in texts]
        logits = self.outputs([([text[start:end] for start, end in spans], None) for text, spans in located])
        by_row = np.split(logits, np.cumsum([len(spans) for _, spans in located])[:-1])
        # A tag with no prefix, such as a part of speech, makes its word an entity.
        tags, predictions = [normal_tag(label) or f"S-{label}" for label in self.labels], []
        for (text, spans), own in zip(located, by_row, strict=True):
            confidences, entities = softmax(own.astype(float), axis=1).max(1) if spans else [], []
            for name, first, after in entities_of([tags[number] for number in self.best_labels(own)]):
                start, end, score = spans[first][0], spans[after - 1][1], fmean(confidences[first:after])
                entities.append({"label": name, "text": text[start:end], "start": start, "end": end, "score": score})
            predictions.append({"entities": entities})
        return predictions


def kind_of(config: Any, folder: Path) -> Kind:
    saved_as = "".join(config.architectures or [])
    if saved_as.endswith(("ForQuestionAnswering", "ForMultipleChoice")):
        raise UserError(f"The model in {folder} is a {saved_as}. Give a classifier, a tagger or an embedder.")
    if saved_as.endswith("ForTokenClassification"):
        return "tags"
    if not saved_as.endswith("ForSequenceClassification"):
        return "embedding"
    if getattr(config, "problem_type", None) == "multi_label_classification":
        return "labels"
    return "score" if config.num_labels == 1 else "classes"


def _with_word_spans(text: str | list[str]) -> tuple[str, list[tuple[int, int]]]:
    """Finds where each word starts and ends. Words that are given as a list are joined by single spaces."""
    if isinstance(text, str):
        return text, [word.span() for word in re.finditer(WORD, text)]
    starts = offsets_of(np.array([len(word) + 1 for word in text])).tolist()
    return " ".join(text), [(start, start + len(word)) for start, word in zip(starts, text, strict=False)]
