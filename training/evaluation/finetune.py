"""Evaluates an encoder by fine-tuning it on each task, once for each seed."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import torch

from bert_core.cluster.mailbox import Mailbox
from bert_core.cluster.parallel import cores_of_task, map_parts
from bert_core.events import Progress, emit
from bert_core.files import write_json
from bert_core.settings import OptimizerSettings, TrainSettings
from bert_core.storage.manifest import Counters
from training.devices.capabilities import best_device
from training.engine.ranks import Ranks
from training.engine.trainer import Trainer
from training.evaluation.scores import record_scores
from training.jobs import KEPT_MODELS, SCORES, EvaluateJob
from training.objectives.task_model import TaskModel


def evaluate(job: EvaluateJob) -> Counters:
    """Each task's dev scores after the last epoch. Nothing is chosen by them, the kept model included."""
    parts = list(product(range(len(job.tasks)), range(job.settings.seeds)))
    results = map_parts(partial(fine_tune, job), parts, "Evaluating", "seeds", gpu=job.use_gpu, shares_cores=True)
    scores = {}
    for index, task in enumerate(job.tasks):
        own = [result for (number, _), result in zip(parts, results, strict=True) if number == index]
        scores[task.name] = record_scores(task, [result["scores"] for result in own], job.folder) | own[0]["rows"]
    if job.shares_no_disk and job.mailbox:
        Mailbox(job.mailbox).receive_folder(job.folder / KEPT_MODELS)
    write_json(job.folder / SCORES, scores)
    return scores


def default_learning_rate(hidden_size: int) -> float:
    return 3e-4 if hidden_size <= 128 else 1e-4 if hidden_size <= 512 else 3e-5


def fine_tune(job: EvaluateJob, part: tuple[int, int]) -> Counters:
    """`part` is the number of one of the job's tasks, and a seed. Returns the seed's scores, and the rows' counters."""
    task, seed, batch_size = job.tasks[part[0]], part[1], job.settings.batch_size
    job.fetch(job.model)
    if cores := cores_of_task():
        torch.set_num_threads(cores)
    ranks = Ranks(best_device() if job.use_gpu else torch.device("cpu"))
    how = TrainSettings(precision="fp32" if job.in_fp32 else None)
    model = TaskModel(job.model, task, ranks, seed, job.settings.length, how)
    settings = OptimizerSettings(
        steps=model.steps_per_epoch(batch_size) * job.settings.epochs,
        learning_rate=job.settings.learning_rate or default_learning_rate(model.loaded.config.hidden_size),
        epsilon=1e-8,
        seed=seed,
    )
    trainer = Trainer(model.model, settings, ranks, model.path.precision)
    label = f"Fine-tuning on {task.name}, seed {seed}"
    for result in trainer.steps(partial(model.load_step, batch_size), settings):
        emit(Progress(label=label, done=result.step, total=settings.steps, unit="steps"))
    scores = model.dev_scores() | {"learning_rate": settings.learning_rate}
    if job.settings.keep_model and seed == 0:
        _keep(model, job)
    return {"scores": scores, "rows": model.row_counters}


def _keep(model: TaskModel, job: EvaluateJob) -> None:
    if not (job.shares_no_disk and job.mailbox):
        model.save(job.folder / KEPT_MODELS / model.task.name)
        return
    with tempfile.TemporaryDirectory() as scratch:
        model.save(Path(scratch, KEPT_MODELS, model.task.name))
        Mailbox(job.mailbox).send_folder(Path(scratch, KEPT_MODELS))
