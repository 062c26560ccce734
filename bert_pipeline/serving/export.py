"""Writes a run's model, a checkpoint or any other model into a folder of the user's, as it is or for ONNX Runtime."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from bert_core.errors import DamagedOutput, PipelineError, UserError
from bert_core.events import say, warn
from bert_core.extras import require_extra
from bert_core.hub import MODEL_CARD, ONNX_FILE, copy_files, model_files, weights_in
from bert_core.settings import name_of_task
from bert_core.settings.options import resolve_settings
from bert_core.storage.kept_models import KEPT_MODELS
from bert_core.storage.manifest import MANIFEST
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from bert_pipeline.plan.task_choice import given_tasks
from bert_pipeline.reports.model_card import with_export_note
from bert_pipeline.runs.resolve_model import find_models, resolve_model, task_models_meant
from corpus.labelled.task import Task, read_task, task_file
from training.jobs import DEV_ROWS

if TYPE_CHECKING:
    from training.export.comparison import Comparison

Format = Literal["huggingface", "onnx", "onnx-int8"]
LEAST_AGREEMENT: dict[Format, float] = {"onnx": 0.99, "onnx-int8": 0.97}
"""Below this share of equal answers, an export in fp32 is refused, and one in int8 gets a warning."""


def export_model(model: str, target: Path, format: Format, task: str | None = None) -> "Comparison | None":
    """An ONNX export is compared with its source: on `task`, or on the dev set that the model came with."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists already. Give a new or empty folder.")
    if format != "huggingface":
        require_extra("onnx", "Exporting to ONNX")
    elif task:
        raise UserError("--task scores an ONNX export against its source. Give --format onnx or onnx-int8.")
    workspace, checkpoint = Workspace.current(), _as_checkpoint(model)
    source = checkpoint or resolve_model(model, workspace)
    if not weights_in(source):
        raise UserError(f"{source} holds no weights for torch. Give a run's name, a checkpoint or a whole model.")
    warn_if_encoder_of_run(model, workspace)

    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target) as scratch:  # A failure leaves the target empty.
        result, comparison = Path(scratch, "result"), None
        result.mkdir()
        if checkpoint:
            from training.export.huggingface import export_checkpoint  # Only here does a copy need torch.

            export_checkpoint(checkpoint, source := Path(scratch, "source"))
        if format == "huggingface":
            copy_files([*model_files(source), *source.glob(MODEL_CARD)], source, result)
        else:
            dev = _given_task(task) if task else _own_dev_set(model, source, workspace)
            comparison = _export_to_onnx(source, result, format, dev)
        for file in result.iterdir():
            file.rename(target / file.name)
    return comparison


def warn_if_encoder_of_run(model: str, workspace: Workspace) -> None:
    """A run's name stands for its encoder, which may not be what the user meant."""
    if meant := task_models_meant(model, workspace):
        warn(f"{model} is the run's encoder. For its fine-tuned model, give {' or '.join(meant)}.")


def _export_to_onnx(source: Path, target: Path, format: Format, task: Task | None) -> "Comparison":
    say("Writing the ONNX graph")
    from training.export.comparison import compare_export
    from training.export.onnx_model import write_onnx

    others = [file for file in model_files(source) if file not in weights_in(source)]
    copy_files(
        [file for file in others if not file.match(f"{ONNX_FILE}*") and not file.match("*.index.json")], source, target
    )
    write_onnx(source, target, in_int8=format == "onnx-int8")
    comparison = compare_export(source, target, task)
    if comparison.agreement < LEAST_AGREEMENT[format]:
        finding = f"The export gives the source's answer to only {comparison.agreement:.1%} of {comparison.rows:,} rows"
        if format == "onnx":
            raise PipelineError(f"{finding}, so it is not kept.")
        warn(f"{finding}. If that is too few, use --format onnx.")
    if (source / MODEL_CARD).is_file():
        card = (source / MODEL_CARD).read_text(encoding="utf-8", errors="replace")
        (target / MODEL_CARD).write_text(with_export_note(card, format, comparison), encoding="utf-8")
    return comparison


def _as_checkpoint(model: str) -> Path | None:
    folder = Path(model).expanduser().absolute()
    if steps := sorted(each.name for each in folder.glob("step-*[0-9]")):
        raise UserError(f"{folder} is no checkpoint. Give one of its folders: {', '.join(steps)}.")
    return folder if (folder / MANIFEST).is_file() else None


def _given_task(given: str) -> Task:
    (task,) = given_tasks(resolve_settings("adapt", task=given)).values()
    if not task:
        raise UserError(f"Give the task {given} as a folder of its files.")
    return task


def _own_dev_set(model: str, folder: Path, workspace: Workspace) -> Task | None:
    """A kept model has its dev rows beside it. The task of a run that only fine-tunes or embeds is in its download."""
    models = None if Path(model).exists() else find_models(model.partition("/")[0], workspace)
    with suppress(DamagedOutput):  # The export can do without a score.
        if (folder := folder.resolve()).parent.name == KEPT_MODELS:
            output = folder.parents[1]
            scores = models.store.get("evaluate", output.name) if models else Output.open(output)
            return read_task(scores, folder.name, DEV_ROWS) if scores.entries(f"{DEV_ROWS}/") else None
        if models and (models.only_fine_tunes or models.has_embedder):
            downloaded = models.store.get("download", models.record.outputs["download"])
            names = map(name_of_task, models.record.settings["evaluate"]["tasks"])
            tasks = (read_task(downloaded, name) for name in names if downloaded.entries(task_file(name)))
            return next((task for task in tasks if task.kind == "retrieval" or models.only_fine_tunes), None)
    return None
