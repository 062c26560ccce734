"""Copies a trained model and its logs to the user's own folder, `train.output_dir`."""

import shutil
from pathlib import Path

from bert_core.files import file_digest, replacing
from bert_core.storage.set_aside import set_aside
from bert_core.storage.store import Output, outputs_in
from bert_core.workspace import Workspace
from bert_pipeline.plan.training_plan import absolute
from training.jobs import LOGS, MODEL


def copy_to_output_dir(trained: Output, output_dir: str | None, workspace: Workspace) -> None:
    """Puts the logs at the top of the folder, where other systems' scripts look for them."""
    if not (folder := absolute(output_dir)):
        return
    copies = {
        folder / file.relative_to(trained.folder).as_posix().removeprefix(f"{LOGS}/"): file for file in trained.read()
    }
    replaced = [copy for copy in copies if copy.is_relative_to(folder / MODEL) and copy.is_file()]
    set_aside(workspace.home, folder, _users_files(replaced, workspace), f"{folder} holds files that may be yours.")
    for copy, file in copies.items():
        with replacing(copy) as temporary:
            shutil.copyfile(file, temporary)


def _users_files(files: list[Path], workspace: Workspace) -> list[Path]:
    """Returns the files that no trained model in the store has, such as those that the user edited."""
    stored = {entry.sha256 for output in outputs_in(workspace.store.root / "train") for entry in output.entries()}
    return [file for file in files if file_digest(file) not in stored]
