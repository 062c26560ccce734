"""The settings of what is done with a trained model: evaluation, its card, backup and promotion."""

import unicodedata
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from bert_core.settings.section import Section
from bert_core.settings.value_types import ColumnName, Length, Location, Name, Share, as_list

START = "start"
"""As a baseline, this word stands for the run's own model before training."""
WORD_ORDER = "word-order"
"""This task is made from a run's held-out text."""
EPOCHS_IN_RUN_NAMES = 3
"""The first release fine-tuned for this many epochs by default, and the names of its runs hash that number."""


class EvaluateSettings(Section):
    UNKEYED = frozenset({"mrpc", "glue"})

    tasks: Annotated[list[Location], BeforeValidator(as_list)] = Field(["mrpc"])
    """`--task` names GLUE's tasks, `word-order` or [your own](evaluation.md#your-own-task). `[]` skips the stage."""
    mrpc: Location | None = None
    """`--mrpc` names a folder that holds MRPC."""
    glue: Location | None = None
    """This folder has a subfolder for each GLUE task. Tasks that it lacks are downloaded."""
    baselines: Annotated[list[Location] | None, BeforeValidator(as_list)] = None
    """`--baseline` names more models to score: `start`, Hub names or folders."""
    seeds: PositiveInt = 3
    """Each task is fine-tuned this many times, with a new seed each time."""
    epochs: PositiveInt | None = None
    """Fine-tuning makes exactly this many passes over all of a task's training rows, with AdamW and a falling rate.
    Unset: [until the model stops improving](evaluation.md#how-a-model-is-fine-tuned).
    """
    batch_size: PositiveInt = 32
    """A step of fine-tuning takes this many rows."""
    learning_rate: float | None = Field(None, gt=0)
    """Fine-tuning uses AdamW, with a rate that peaks at this value. Unset: chosen for the model and the task."""
    length: Length | None = None
    """A row is cut to this many tokens. Unset: as many as the model reads."""
    keep_model: bool | None = None
    """Keep the first seed's fine-tuned model of each task. Unset: only of your own tasks."""
    text_columns: Annotated[Annotated[tuple[ColumnName, ...], Field(max_length=2)] | None, BeforeValidator(as_list)] = (
        None
    )
    """These columns of your own task hold the text: one, or two for pairs. Unset: derived."""
    label_column: ColumnName | None = None
    """This column of your own task holds the label. Unset: derived."""
    regression: bool | None = None
    """Treat your own task's labels as scores, and not as classes. Unset: derived."""
    multi_label: bool | None = None
    """Treat each cell of your own task's labels as a list, such as `sport,politics`. Unset: derived."""

    def keyed(self) -> dict[str, Any]:
        """Returns what goes into cache keys, with the names of tasks and baselines in place of their paths."""
        values = super().keyed() | {"tasks": list(map(name_of_task, self.tasks))}
        if self.epochs == EPOCHS_IN_RUN_NAMES:
            values["epochs_were_given"] = True
        values.setdefault("epochs", EPOCHS_IN_RUN_NAMES)
        return values | ({"baselines": list(map(name_of_model, self.baselines))} if self.baselines else {})

    @model_validator(mode="after")
    def _tasks_differ(self) -> Self:
        names = list(map(name_of_task, self.tasks))
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two tasks would both be called {twice}. Leave one out, or rename its file")
        return self


def name_of_task(given: str) -> str:
    """Names a task after its file or folder, without the endings, or as GLUE does. The name is safe for a file."""
    stem = PurePath(given).name.partition(".")[0].lower()
    letters = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in stem)
    name = "-".join(letters.split())[:40] or "task"
    return {"sts-b": "stsb", "sst-2": "sst2"}.get(name, name)


class CardSettings(Section):
    licence: str | None = None
    """The model card gives this as the corpus's licence. Unset: known for Wikipedia and Python's documentation."""


class BackupSettings(Section):
    url: Location | None = None
    """`--backup` says where the run is backed up: an `s3://` URL or a folder. Unset: a folder in the workspace."""


class PromotionSettings(Section):
    UNKEYED = frozenset({"name"})

    name: Name | None = None
    """This names the line of nightly models, in lower-case letters, digits and dashes. Unset: the recipe's name."""
    old_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    """A nightly `continue` trains on this share of the old documents, beside the new ones."""
    loss_tolerance: Share = 0.01
    """[The gate](nightly.md#the-gate) lets the held-out loss rise by this share."""
    score_tolerance: Share = 0.02
    """The gate lets a task's score fall by this absolute amount, so 0.02 is two points."""


def name_of_model(given: str) -> str:
    """Names a model after its folder. A run's model folder is always `model`, so its parent's name is added."""
    path = PurePath(given)
    return f"{path.parent.name}/{path.name}".lstrip("/") if path.name == "model" else path.name
