"""The settings of what is done with a trained model: evaluation, its card, backup and promotion."""

import unicodedata
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    model_validator,
)

from bert_core.settings.section import Section
from bert_core.settings.value_types import (
    ColumnName,
    Length,
    Location,
    Name,
    Share,
    as_list,
)


class EvaluateSettings(Section):
    UNKEYED = frozenset({"mrpc", "glue"})

    tasks: Annotated[list[Location], BeforeValidator(as_list)] = Field(["mrpc"])
    """`--task`: GLUE's names, or [your own files](evaluation.md#your-own-task). `[]` skips the stage."""
    mrpc: Location | None = None
    """`--mrpc`: a folder that holds MRPC."""
    glue: Location | None = None
    """A folder with a subfolder for each GLUE task. Those that it lacks are downloaded."""
    baselines: Annotated[list[Location] | None, BeforeValidator(as_list)] = None
    """`--baseline`: `start`, Hub names or folders, to score as well."""
    seeds: PositiveInt = 3
    """How many times each task is fine-tuned."""
    epochs: PositiveInt = 3
    """Passes over a task's training rows."""
    batch_size: PositiveInt = 32
    """Rows in a step of fine-tuning."""
    learning_rate: float | None = Field(None, gt=0)
    """Its peak. Unset: by the model's width."""
    length: Length | None = None
    """The most tokens in a row. Unset: as many as the model reads."""
    keep_model: bool | None = None
    """Keep the first seed's fine-tuned model of each task. Unset: false."""
    text_columns: Annotated[Annotated[tuple[ColumnName, ...], Field(max_length=2)] | None, BeforeValidator(as_list)] = (
        None
    )
    """Of your own task: one, or two for pairs. Unset: derived."""
    label_column: ColumnName | None = None
    """Of your own task. Unset: derived."""
    regression: bool | None = None
    """Whether your own task's labels are scores, and not classes. Unset: derived."""

    def keyed(self) -> dict[str, Any]:
        """With names in place of paths."""
        values = super().keyed() | {"tasks": list(map(name_of_task, self.tasks))}
        return values | ({"baselines": list(map(name_of_model, self.baselines))} if self.baselines else {})

    @model_validator(mode="after")
    def _tasks_differ(self) -> Self:
        names = list(map(name_of_task, self.tasks))
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two tasks would both be called {twice}. Leave one out, or rename its file")
        return self


def name_of_task(given: str) -> str:
    """Of a GLUE task, or of a file or folder without its endings. It is safe as a file's name."""
    stem = PurePath(given).name.partition(".")[0].lower()
    letters = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in stem)
    name = "-".join(letters.split())[:40] or "task"
    return {"sts-b": "stsb", "sst-2": "sst2"}.get(name, name)


class CardSettings(Section):
    licence: str | None = None
    """Of the corpus, for the model card. Unset: known for Wikipedia and Python's documentation."""


class BackupSettings(Section):
    url: Location | None = None
    """`--backup`: an `s3://` URL or a folder. Unset: a folder in the workspace."""


class PromotionSettings(Section):
    UNKEYED = frozenset({"name"})

    name: Name | None = None
    """Of the line of nightly models: lower-case letters, digits and dashes. Unset: the recipe's."""
    old_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of old documents that `continue` trains on."""
    loss_tolerance: Share = 0.01
    """Of [the gate](nightly.md#the-gate)."""
    score_tolerance: Share = 0.02
    """Of the gate, in a task's score."""


def name_of_model(given: str) -> str:
    """Without the folders above it. Every run's is called `model`, so that keeps its parent's name."""
    path = PurePath(given)
    return f"{path.parent.name}/{path.name}".lstrip("/") if path.name == "model" else path.name
