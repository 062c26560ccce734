"""What each worker of a training job does, whether Ray Train or torchrun has started it."""

import shutil
from contextlib import ExitStack, closing
from typing import Any

import torch

from bert_core.backup.mirror import Mirror
from bert_core.files import file_digest, write_json
from corpus.tokenizer.files import TOKENIZER_FILE
from training.engine.checkpoints import Checkpoints
from training.engine.extension import Extension
from training.engine.objective import Objective
from training.engine.ranks import Ranks
from training.engine.trainer import Trainer
from training.jobs import LOGS, METRICS, TENSORBOARD, WorkerJob, deciding_settings
from training.trackers.log_files import LOG_FILES
from training.trackers.tensorboard import TensorBoard
from training.trackers.tracker import ScalarEvents, Tracker


def run_worker(job: WorkerJob, device: torch.device) -> None:
    """Trains on from the newest whole checkpoint. The first rank leaves model, metrics and logs in `job.folder`."""
    ranks = Ranks.current(device)
    objective = job.objective(ranks)
    checkpoints = Checkpoints(
        job.checkpoints,
        objective.model,
        objective.runner,
        job.store,
        keep=job.settings.train.keep_checkpoints,
        tokenizer=job.tokenizer.read(),
        write_pooling=objective.write_pooling,
        identity=_identity(job, objective),
    )
    trainer = Trainer(objective, checkpoints, job.extension)
    if not ranks.is_first:
        trainer.train()
        return

    if job.extension and trainer.state.step == job.extension.step:
        _copy_earlier_logs(job, job.extension)
    with ExitStack() as stack:
        trackers = _open_trackers(job, trainer.state.step, ranks.size)
        trainer.train([stack.enter_context(closing(each)) for each in trackers])
    metrics = objective.export(job, trainer.state, checkpoints)
    for name in (TENSORBOARD, LOGS):
        if (job.checkpoints / name).is_dir():
            shutil.copytree(job.checkpoints / name, job.folder / name, dirs_exist_ok=True)
    write_json(job.folder / METRICS, metrics.model_dump())


def _identity(job: WorkerJob, objective: Objective) -> dict[str, Any]:
    """Returns all that the run depends on, under names that a message to the user can show."""
    identity: dict[str, Any] = {"the tokenizer": file_digest(job.tokenizer.read() / TOKENIZER_FILE)[:12]}
    for section, values in deciding_settings(job.settings, job.start, job.extension).items():
        if isinstance(values, dict):
            identity |= {f"{section}.{key}": value for key, value in values.items()}
        else:
            identity[section] = values
    return identity | objective.data_identity()


def _open_trackers(job: WorkerJob, resumed_step: int, workers: int) -> list[Tracker]:
    """Opens trackers in the checkpoints' folder, which is backed up with them, and in any that the user named."""
    folders = filter(None, [job.checkpoints / TENSORBOARD, job.tensorboard_dir])
    trackers: list[Tracker] = [TensorBoard(folder, resumed_step) for folder in folders]
    if job.settings.track:
        trackers.append(ScalarEvents())
    if kind := job.settings.train.log:
        folders = filter(None, [job.checkpoints / LOGS, job.output_dir])
        trackers += [LOG_FILES[kind](folder, resumed_step, workers) for folder in folders]
    return trackers


def _copy_earlier_logs(job: WorkerJob, extension: Extension) -> None:
    """Copies the logs of the run that is extended, so that the trackers continue them."""
    theirs = extension.checkpoints_beside(job.checkpoints)
    for name in (TENSORBOARD, LOGS):
        if mirror := Mirror.of(theirs, job.store):
            mirror.pull(name)
        if (theirs / name).is_dir():
            shutil.copytree(theirs / name, job.checkpoints / name, dirs_exist_ok=True)
