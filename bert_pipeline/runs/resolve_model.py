"""Finds the model that a command's MODEL argument names: a folder, a run, or a repository on the Hub."""

from collections.abc import Callable
from pathlib import Path

from bert_core import hub
from bert_core.errors import DamagedOutput, TransientError, UserError
from bert_core.events import say, warn
from bert_core.storage.record import RunRecord, find_run
from bert_core.workspace import Workspace


def resolve_model(
    name: str, workspace: Workspace | None = None, check_config: Callable[[Path], None] | None = None
) -> Path:
    """Returns the model's folder. A Hub model's config.json goes to `check_config` before its weights are fetched."""
    workspace = workspace or Workspace.current()
    record, is_folder = find_run(workspace.runs, name), Path(name).expanduser().is_dir()
    if record and record.alias == name and is_folder:
        warn(f"{name} is both a folder and a run's name. The folder is used. For the run, give {record.name}.")
    elif record:
        if record.alias == name:  # The Hub may have a model of the same name.
            say(f"{name} is the run {record.name}")
        return hub.locate_model(str(model_of(record, workspace)), check_config)
    try:
        return hub.locate_model(name, check_config)
    except (UserError, TransientError) as error:
        if is_folder or "/" in name:
            raise
        raise type(error)(f"{error} If you meant a run, `bert-pipeline runs` lists them.") from None


def model_of(record: RunRecord, workspace: Workspace) -> Path:
    """Returns the folder of a run's model, verified, and fetched if the run's store is on S3."""
    if not record.has_model:
        raise UserError(f"The run {record.alias or record.name} has no model yet.")
    store = Workspace(workspace.home, record.settings.get("store")).store
    try:
        return store.get("train", record.outputs["train"]).read_folder("model")
    except DamagedOutput as damage:
        raise UserError(f"{damage}. Restore the run, or repeat it.") from None
