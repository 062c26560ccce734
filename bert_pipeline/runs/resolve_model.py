"""Finds the model that a MODEL argument names: a folder, a run, `RUN/TASK`, `LINE@latest`, or a name on the Hub."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from bert_core import hub
from bert_core.errors import DamagedOutput, TransientError, UserError
from bert_core.events import say, warn
from bert_core.settings import name_of_task
from bert_core.storage.kept_models import kept_model, kept_tasks
from bert_core.storage.record import RunRecord, find_run
from bert_core.storage.store import Store
from bert_core.workspace import Workspace
from bert_pipeline.nightly.model_line import ModelLine

LATEST = "@latest"


class RunModels(NamedTuple):
    """The models of one run. Each is verified when it is asked for, and fetched if the run's store is on S3."""

    record: RunRecord
    store: Store

    @classmethod
    def of(cls, record: RunRecord, workspace: Workspace) -> "RunModels":
        return cls(record, Workspace(workspace.home, record.settings.get("store")).store)

    @property
    def tasks(self) -> list[str]:
        """Lists the tasks for which the run has a fine-tuned model."""
        if self.only_fine_tunes:
            return list(map(name_of_task, self.record.settings["evaluate"]["tasks"]))
        key = self.record.outputs.get("evaluate")
        with suppress(DamagedOutput):  # The run's own model is still of use.
            return kept_tasks(self.store.get("evaluate", key)) if key else []
        return []

    def fetch(self, task: str | None = None) -> Path:
        """Returns the folder of the run's own model, or of the one that was fine-tuned on `task`."""
        name, outputs = self.record.alias or self.record.name, self.record.outputs
        if not self.record.has_model:
            raise UserError(f"The run {name} has no model yet.")
        if task and task not in self.tasks:
            others = f"It has one for {', '.join(self.tasks)}" if self.tasks else "Restore it, or run it with that task"
            raise UserError(f"The run {name} has no model for the task {task}. {others}.")
        with _unless_damaged():
            if task and not self.only_fine_tunes:
                return kept_model(self.store.get("evaluate", outputs["evaluate"]), task)
            return self.store.get("train", outputs["train"]).read_folder("model")

    @property
    def only_fine_tunes(self) -> bool:
        return bool(self.record.flat_settings.get("train.mode") == "finetune")

    @property
    def has_embedder(self) -> bool:
        return bool(self.record.flat_settings.get("samples.objective") == "contrastive")


def resolve_model(
    name: str, workspace: Workspace | None = None, check_config: Callable[[Path], None] | None = None
) -> Path:
    """Returns the model's folder. A Hub model's config.json goes to `check_config` before its weights are fetched."""
    workspace, (run, _, task) = workspace or Workspace.current(), name.partition("/")
    if Path(name).expanduser().is_dir():
        if (record := find_run(workspace.runs, name)) and record.alias == name:
            warn(f"{name} is both a folder and a run's name. The folder is used. For the run, give {record.name}.")
        if not record or record.alias == name:
            return hub.locate_model(name, check_config)
    models = find_models(run, workspace)
    # Before the slash, a run's name of the user's choosing may also be that of an owner on the Hub.
    is_ambiguous = models and task and models.record.alias == run and task not in models.tasks
    if models and not is_ambiguous:
        if models.record.name != run:
            say(f"{run} is the run {models.record.name}")
        return hub.locate_model(str(models.fetch(task or None)), check_config)
    try:
        return hub.locate_model(name, check_config)
    except (UserError, TransientError) as error:
        if models:
            return models.fetch(task)  # This says which tasks the run has.
        if hub.is_path(name):
            raise
        raise type(error)(f"{error} If you meant a run, `bert-pipeline runs` lists them.") from None


def task_models_meant(name: str, workspace: Workspace) -> list[str]:
    """If MODEL is a run whose own model is a mere encoder, returns the `RUN/TASK` of each of its fine-tuned ones."""
    models = None if "/" in name or Path(name).exists() else find_models(name, workspace)
    is_encoder = models and not (models.only_fine_tunes or models.has_embedder)
    return [f"{name}/{task}" for task in models.tasks] if models and is_encoder else []


def find_models(name: str, workspace: Workspace) -> RunModels | None:
    """Returns the models of the run with this name, or those of `LINE@latest`."""
    if not name.endswith(LATEST):
        record = find_run(workspace.runs, name) if name.strip(".") else None
        return RunModels.of(record, workspace) if record else None
    lines = {f"{line.name}{LATEST}": line for line in ModelLine.all_in(workspace)}
    if not (line := lines.get(name)) or not (latest := line.history.latest):
        raise UserError(f"There is no {name} in {workspace.home}. `bert-pipeline history` lists the nightly models.")
    with _unless_damaged():
        record, _ = line.fetch(latest)
    with suppress(DamagedOutput, UserError):  # Their loss is reported if one of them is asked for.
        line.fetch_fine_tuned(latest)
    # A later night of the same run, with other labels, may have been rejected. The history knows what was promoted.
    outputs = {kind: key for kind, key in record.outputs.items() if kind != "evaluate"}
    promoted = {kind: key for kind, key in (("train", latest.train), ("evaluate", latest.evaluate)) if key}
    return RunModels.of(record.model_copy(update={"outputs": outputs | promoted}), workspace)


@contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except DamagedOutput as damage:
        raise UserError(f"{damage}. Restore the run, or repeat it.") from None
