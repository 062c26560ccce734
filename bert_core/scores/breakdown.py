"""Where one fine-tuned model goes wrong on a dev set. This quotes the task's text, so it stays out of manifests."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from bert_core.files import write_text
from bert_core.storage.manifest import require_known_version
from bert_core.storage.store import Output

FORMAT_VERSION = 1


class ClassScores(BaseModel):
    name: str
    rows: int
    """The dev set has this many rows, or entities, of the class."""
    precision: float
    recall: float
    f1: float


class Confusion(BaseModel):
    """Counts how often one label got one answer. None stands for a missing answer, or for one that was not due."""

    label: str | None
    answer: str | None
    count: int


class Mistake(BaseModel):
    text: str
    label: str
    answer: str
    confidence: float | None
    """This is the probability that the model gave to its wrong answer. A score has none."""


class Breakdown(BaseModel):
    format_version: int = FORMAT_VERSION
    classes: list[ClassScores]
    confusions: list[Confusion]
    mistakes: list[Mistake]

    @classmethod
    def find(cls, output: Output, task: str) -> Self | None:
        if not output.entries(_path(task)):
            return None
        breakdown = cls.model_validate_json((file := output.read_file(_path(task))).read_bytes())
        require_known_version(breakdown.format_version, FORMAT_VERSION, file)
        return breakdown

    def write(self, folder: Path, task: str) -> None:
        write_text(folder / _path(task), self.model_dump_json())


def _path(task: str) -> str:
    return f"breakdowns/{task}.json"
