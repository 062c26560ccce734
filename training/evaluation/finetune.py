"""Evaluates an encoder by fine-tuning it on each task, once for each seed.

Each seed works in a folder of its own, which holds its checkpoint and, in the end, its result. So an evaluation that
is paused or killed keeps its finished seeds, and continues the others. With the store on S3, it can do so anywhere.
"""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import torch

from bert_core.backup.mirror import Mirror
from bert_core.cluster.parallel import cores_of_task, map_parts
from bert_core.errors import DamagedOutput
from bert_core.files import write_json, write_text
from bert_core.results.scores import ScoresByTask, dump_scores
from bert_core.settings import Precision, TrainSettings
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, publish
from corpus.labelled.task import Task
from training.devices.capabilities import best_device
from training.engine.checkpoints import Checkpoints
from training.engine.ranks import Ranks
from training.engine.trainer import Trainer
from training.evaluation.scores import SeedResult, record_scores
from training.jobs import KEPT_MODELS, MODEL, SCORES, EvaluateJob
from training.objectives.fine_tuning import FineTuning
from training.objectives.task_kinds import OBJECTIVE_OF_TASK_KIND

UNFINISHED = "unfinished"
"""The seeds' folders lie in this folder of the output, until all seeds are done."""
RESULT, RESULT_FILE = "result", "result.json"


def evaluate(job: EvaluateJob) -> ScoresByTask:
    """Returns each task's dev scores after the last epoch. The kept model is the first seed's, not the best."""
    parts = list(product(range(len(job.tasks)), range(job.settings.seeds)))
    results = map_parts(
        partial(fine_tune, job),
        parts,
        "Evaluating",
        "seeds",
        gpu=job.use_gpu,
        shares_cores=True,
        pause_through=job.mailbox,
    )
    scores = {}
    for number, task in enumerate(job.tasks):
        own = [result for part, result in zip(parts, results, strict=True) if part[0] == number]
        scores[task.name] = record_scores(task, own, job.folder)
        if job.settings.keep_model:
            model, target = _verified_result(job, task, 0) / MODEL, job.folder / KEPT_MODELS / task.name
            shutil.copytree(model, target, copy_function=shutil.move, dirs_exist_ok=True)
    write_json(job.folder / SCORES, dump_scores(scores))
    shutil.rmtree(job.folder / UNFINISHED, ignore_errors=True)
    if mirror := Mirror.of(job.folder / UNFINISHED, job.store):
        mirror.remove()
    return scores


def default_learning_rate(hidden_size: int) -> float:
    if hidden_size <= 128:
        return 3e-4
    return 1e-4 if hidden_size <= 512 else 3e-5


def fine_tune(job: EvaluateJob, part: tuple[int, int]) -> SeedResult:
    """Fine-tunes one model, unless an earlier attempt has. `part` is the number of one of the tasks, and a seed."""
    task, seed = job.tasks[part[0]], part[1]
    with suppress(DamagedOutput):
        finished = _verified_result(job, task, seed)
        if mirror := Mirror.of(finished.parent, job.store):
            mirror.push()  # S3 may have been away when the earlier attempt finished.
        return SeedResult.model_validate_json((finished / RESULT_FILE).read_bytes())
    if cores := cores_of_task():
        torch.set_num_threads(cores)
    objective = _objective(job, task, seed)
    checkpoints = Checkpoints(_seed_folder(job, task, seed), objective.model, objective.runner, job.store)
    Trainer(objective, checkpoints).train()
    result = objective.result()

    def write_result(folder: Path) -> Counters:
        write_text(folder / RESULT_FILE, result.model_dump_json())
        if job.settings.keep_model and seed == 0:
            objective.save(folder / MODEL)
        return {}

    publish(checkpoints.folder / RESULT, Spec("checkpoint", 1), write_result)
    checkpoints.discard_all()  # With the store on S3, this also sends the result.
    return result


def _objective(job: EvaluateJob, task: Task, seed: int) -> FineTuning:
    settings, ranks = job.settings, Ranks(best_device() if job.use_gpu else torch.device("cpu"))
    precision: Precision | None = "fp32" if job.in_fp32 else None
    train = TrainSettings(
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        epsilon=1e-8,
        seed=seed,
        precision=precision,
        micro_batch_tokens=job.micro_batch_tokens,
        speedups=job.speedups,
    )
    objective = OBJECTIVE_OF_TASK_KIND[task.kind](job.model.read(), task, ranks, train, settings.length)
    objective.label = f"Fine-tuning on {task.name}, seed {seed}"
    rate = settings.learning_rate or default_learning_rate(objective.model.config.hidden_size)
    (phase,) = objective.phases
    schedule = phase.settings.model_copy(update={"learning_rate": rate})
    # The epochs are neither scored nor saved, so a short evaluation writes no checkpoint at all.
    objective.phases = [replace(phase, settings=schedule, save_every=None)]
    return objective


def _seed_folder(job: EvaluateJob, task: Task, seed: int) -> Path:
    return job.folder / UNFINISHED / f"{task.name}-{seed}"


def _verified_result(job: EvaluateJob, task: Task, seed: int) -> Path:
    """Returns the folder of a seed's result, fetched from S3 if need be. It may raise `DamagedOutput`."""
    folder = _seed_folder(job, task, seed)
    if mirror := Mirror.of(folder, job.store):
        mirror.pull(RESULT)
    Output.open(folder / RESULT).verify()
    return folder / RESULT
