"""Defines a labelled task as training sees it, wherever it came from, and stores it as JSON."""

import hashlib
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field

from bert_core.files import json_digest, write_text
from bert_core.results.scores import RANKING_METRICS
from bert_core.storage.manifest import require_known_version
from bert_core.storage.store import Output
from corpus.filters.normal_form import normal_form

FORMAT_VERSION = 1
MRPC = "mrpc"
YES_OR_NO, ACCURACY_AND_F1 = ("no", "yes"), ("accuracy", "f1")
CORRELATIONS, ENTITY_F1 = ("pearson", "spearman"), ("entity_f1",)
MICRO_AND_MACRO_F1 = ("micro_f1", "macro_f1")

Kind = Literal["classes", "labels", "score", "tags", "retrieval"]
"""A row of `classes` has one of them, and a row of `labels` has any number."""
_KINDS: dict[tuple[str, ...], Kind] = {ENTITY_F1: "tags", MICRO_AND_MACRO_F1: "labels", RANKING_METRICS: "retrieval"}


class Example(NamedTuple):
    """One or two texts with their label, a list of words with a tag's number for each, or a query."""

    first: str | list[str]
    second: str | None
    label: int | float | list[int] | dict[int, int]
    """This is a class's number, a score, the numbers of labels or of tags, or the relevant documents' grades."""

    @property
    def classes(self) -> list[int]:
        """Returns the row's class, or its labels or tags, as a list."""
        assert isinstance(self.label, int | list)
        return self.label if isinstance(self.label, list) else [self.label]

    @property
    def texts(self) -> list[str]:
        first = self.first if isinstance(self.first, str) else " ".join(self.first)
        return [first] if self.second is None else [first, self.second]


def normal_texts(first: str | list[str], second: str | None) -> tuple[bytes, bytes]:
    """Returns what two rows have in common if they are copies of each other."""
    return normal_form(first if isinstance(first, str) else " ".join(first)), normal_form(second or "")


class Task(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    train: list[Example]
    dev: list[Example]
    # The defaults are left out of the file, whose digest is in the keys of fine-tuning's checkpoints.
    labels: tuple[str, ...] = Field(YES_OR_NO, exclude_if=YES_OR_NO.__eq__)
    metrics: tuple[str, ...] = Field(ACCURACY_AND_F1, exclude_if=ACCURACY_AND_F1.__eq__)
    dropped_rows: int = Field(0, exclude_if=(0).__eq__)
    """This many training rows were left out because they are dev or test rows too."""
    test: list[Example] = Field([], exclude_if=[].__eq__)
    test_only_labels: tuple[str, ...] = Field((), exclude_if=().__eq__)
    """These are numbered after `labels`. A model cannot answer with them, so their rows count as wrong."""
    text_columns: tuple[str, ...] = Field((), exclude_if=().__eq__)
    """The texts came from columns with these names, unless those were the usual ones."""
    documents: list[str] = Field([], exclude_if=[].__eq__)
    """A retrieval task searches these for each of its dev and test rows, and has no training rows."""

    @property
    def kind(self) -> Kind:
        return _KINDS.get(self.metrics, "classes" if self.labels else "score")

    @property
    def digest(self) -> str:
        """The digest equals what `Output.digest` gives for the task's file."""
        return json_digest([("", hashlib.sha256(self.model_dump_json().encode()).hexdigest())])

    @property
    def digest_without_test(self) -> str:
        """Training reads neither the test rows nor the columns' names, so checkpoints are identified without them."""
        return self.model_copy(update={"test": [], "test_only_labels": (), "text_columns": ()}).digest

    @property
    def on_test(self) -> Self | None:
        """Returns the task with its test rows in the place of the dev rows, if it has any."""
        swapped = {"dev": self.test, "labels": self.labels + self.test_only_labels, "test": [], "test_only_labels": ()}
        return self.model_copy(update=swapped) if self.test else None

    def row_counts(self) -> dict[str, int]:
        """Returns the sizes of both splits, and those counts of their overlap that are above zero."""
        trained = {normal_texts(*example[:2]) for example in self.train}
        shared = sum(normal_texts(*example[:2]) in trained for example in self.dev)
        overlap = {"dropped_from_train": self.dropped_rows, "dev_in_train": shared}
        return {"train": len(self.train), "dev": len(self.dev), **{name: n for name, n in overlap.items() if n}}

    def label_table(self, examples: list[Example]) -> np.ndarray:
        """Returns a row of 0 and 1 for each example, with a column for each of the task's labels."""
        table = np.zeros((len(examples), len(self.labels)), np.int8)
        for row, example in zip(table, examples, strict=True):
            row[example.classes] = 1
        return table

    def scored_texts(self) -> list[str]:
        """Returns the texts of the dev and the test rows."""
        return [text for example in self.dev + self.test for text in example.texts]


def task_file(name: str) -> str:
    return "task.json" if name == MRPC else f"task-{name}.json"


def write_task(task: Task, folder: Path) -> None:
    write_text(folder / task_file(task.name), task.model_dump_json())


def read_task(output: Output, name: str, folder: str = "") -> Task:
    task = Task.model_validate_json((file := output.read_file(str(Path(folder, task_file(name))))).read_bytes())
    require_known_version(task.format_version, FORMAT_VERSION, file)
    return task
