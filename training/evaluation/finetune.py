"""Evaluates an encoder by fine-tuning it on each task, once for each seed.

Each fine-tuning works in a folder of its own, which holds its checkpoint and, in the end, its result. So an evaluation
that is paused or killed keeps what is finished, and continues the rest. With the store on S3, it can do so anywhere.
"""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch

from bert_core.backup.mirror import Mirror
from bert_core.cluster.parallel import cores_of_task, map_parts
from bert_core.errors import DamagedOutput, Diverged
from bert_core.files import write_json, write_text
from bert_core.results.scores import ScoresByTask, TaskScores, dump_scores
from bert_core.settings import TrainSettings
from bert_core.storage.kept_models import KEPT_MODELS
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, publish
from corpus.labelled.task import Task, write_task
from training.devices.capabilities import best_device
from training.engine.checkpoints import Checkpoints
from training.engine.ranks import Ranks
from training.engine.trainer import Trainer
from training.evaluation.fitting import (
    RATE_STEP,
    SEARCHED_RATE_STEPS,
    Schedule,
    clear_winner,
    keeps_model,
    searches_rates,
    with_validation_rows,
)
from training.evaluation.scores import SeedResult, record_scores
from training.jobs import DEV_ROWS, MODEL, SCORES, EvaluateJob
from training.model.sizes import ModelShape
from training.objectives.early_stopping import EarlyStopping
from training.objectives.fine_tuning import FineTuning
from training.objectives.task_kinds import OBJECTIVE_OF_TASK_KIND
from training.optim.rates import fine_tuning_rate
from training.prediction.predictor import Predictor

UNFINISHED = "unfinished"
"""The trials' folders lie in this folder of the output, until all trials are done."""
RESULT, RESULT_FILE = "result", "result.json"
DIVERGED_SCORE = -2.0
"""This is below the least value of every metric."""

Result = TypeVar("Result")


class Trial(NamedTuple):
    """One fine-tuning of the job's model."""

    task: int
    """This is the number of one of the job's tasks."""
    seed: int
    rate_steps: int = 0
    """The learning rate is `RATE_STEP` to this power times the usual one."""
    is_restart: bool = False


def evaluate(job: EvaluateJob) -> ScoresByTask:
    """Returns each task's scores. The kept model is the first seed's, not the best."""
    numbers = [number for number, task in enumerate(job.tasks) if task.kind != "retrieval"]
    rates = dict.fromkeys(numbers, 0) | _searched_rates(job)
    trials = [Trial(number, seed, rates[number]) for number in numbers for seed in range(job.settings.seeds)]
    finished, scores = _run(job, fine_tune, trials, "Evaluating") if trials else [], {}
    for number, task in enumerate(job.tasks):
        if task.kind == "retrieval":
            scores[task.name] = _search(job, task)
            continue
        own = {trial: result for trial, result in finished if trial.task == number}
        scores[task.name] = record_scores(task, list(own.values()), job.folder)
        if keeps_model(task.name, job.settings):
            model, target = _verified_result(job, next(iter(own))) / MODEL, job.folder / KEPT_MODELS / task.name
            shutil.copytree(model, target, copy_function=shutil.move, dirs_exist_ok=True)
            write_task(
                task.model_copy(update={"train": [], "test": []}), job.folder / DEV_ROWS
            )  # Exports score on them.
    write_json(job.folder / SCORES, dump_scores(scores))
    shutil.rmtree(job.folder / UNFINISHED, ignore_errors=True)
    if mirror := Mirror.of(job.folder / UNFINISHED, job.store):
        mirror.remove()
    return scores


def fine_tune(job: EvaluateJob, trial: Trial) -> tuple[Trial, SeedResult]:
    """Returns the result, and the trial that gave it. If a rate of our choosing fails, a lower one is tried once."""
    if job.settings.epochs or job.settings.learning_rate:
        return trial, _result_of(job, trial)
    with suppress(Diverged):
        if not (result := _result_of(job, trial)).has_collapsed:
            return trial, result
    again = trial._replace(rate_steps=trial.rate_steps - 1, is_restart=True)
    return again, _result_of(job, again)


def _search(job: EvaluateJob, task: Task) -> TaskScores:
    from training.evaluation.retrieval import score_retrieval  # scikit-learn is slow to import.

    return score_retrieval(task, Predictor(job.model.read(), _device(job), "embedding"), job.folder)


def _device(job: EvaluateJob) -> torch.device:
    return best_device() if job.use_gpu else torch.device("cpu")


def _run(
    job: EvaluateJob, work: Callable[[EvaluateJob, Trial], Result], trials: list[Trial], label: str
) -> list[Result]:
    return map_parts(
        partial(work, job), trials, label, "seeds", gpu=job.use_gpu, shares_cores=True, pause_through=job.mailbox
    )


def _searched_rates(job: EvaluateJob) -> dict[int, int]:
    """Tries three rates with the first seed where that is cheap, and returns the best `rate_steps` by task."""
    shape, best = ModelShape.of_folder(job.model.read()), {}
    for number, task in enumerate(job.tasks):
        if shape and searches_rates(task, shape, job.settings):
            trials = [Trial(number, 0, steps) for steps in SEARCHED_RATE_STEPS]
            scores = _run(job, _validation_score, trials, f"Trying rates on {task.name}")
            best[number] = trials[clear_winner(scores, len(with_validation_rows(task, 0).dev))].rate_steps
    return best


def _validation_score(job: EvaluateJob, trial: Trial) -> float:
    with suppress(Diverged):
        return _result_of(job, trial).scores.validation_score or 0
    return DIVERGED_SCORE


def _result_of(job: EvaluateJob, trial: Trial) -> SeedResult:
    """Fine-tunes one model, unless an earlier attempt has."""
    with suppress(DamagedOutput):
        finished = _verified_result(job, trial)
        if mirror := Mirror.of(finished.parent, job.store):
            mirror.push()  # S3 may have been away when the earlier attempt finished.
        return SeedResult.model_validate_json((finished / RESULT_FILE).read_bytes())
    if cores := cores_of_task():
        torch.set_num_threads(cores)
    task, tuning = job.tasks[trial.task], _fine_tuning(job, trial)
    objective = tuning if job.settings.epochs else EarlyStopping(tuning, chose_rate=not job.settings.learning_rate)
    checkpoints = Checkpoints(_folder_of(job, trial), objective.model, objective.runner, job.store)
    (trainer := Trainer(objective, checkpoints)).train()
    if isinstance(objective, EarlyStopping):
        result = objective.result(task, trainer.state, was_restarted=trial.is_restart)
    else:
        result = tuning.result(task)

    def write_result(folder: Path) -> Counters:
        write_text(folder / RESULT_FILE, result.model_dump_json())
        if keeps_model(task.name, job.settings) and trial.seed == 0:
            tuning.save(folder / MODEL)
        return {}

    publish(checkpoints.folder / RESULT, Spec("checkpoint", 1), write_result)
    checkpoints.discard_all()  # With the store on S3, this also sends the result.
    return result


def _fine_tuning(job: EvaluateJob, trial: Trial) -> FineTuning:
    settings, ranks = job.settings, Ranks(_device(job))
    task = job.tasks[trial.task] if settings.epochs else with_validation_rows(job.tasks[trial.task], trial.seed)
    train = TrainSettings(
        epochs=settings.epochs or Schedule.of(len(task.train), settings.batch_size).most_epochs,
        batch_size=settings.batch_size,
        epsilon=1e-8,
        seed=trial.seed,
        precision="fp32" if job.in_fp32 else None,
        micro_batch_tokens=job.micro_batch_tokens,
        speedups=job.speedups,
    )
    objective = OBJECTIVE_OF_TASK_KIND[task.kind](job.model.read(), task, ranks, train, settings.length)
    rate = settings.learning_rate or fine_tuning_rate(objective.model.config.hidden_size) * RATE_STEP**trial.rate_steps
    objective.label = f"Fine-tuning on {task.name}, seed {trial.seed}, rate {rate:.2g}"
    (phase,) = objective.phases
    schedule = phase.settings.model_copy(update={"learning_rate": rate})
    # The epochs are not saved, so a short evaluation writes no checkpoint at all.
    objective.phases = [replace(phase, settings=schedule, save_every=None)]
    return objective


def _folder_of(job: EvaluateJob, trial: Trial) -> Path:
    name = f"{job.tasks[trial.task].name}-{trial.seed}-rate{trial.rate_steps:+}{'-again' if trial.is_restart else ''}"
    return job.folder / UNFINISHED / name


def _verified_result(job: EvaluateJob, trial: Trial) -> Path:
    """Returns the folder of a trial's result, fetched from S3 if need be. It may raise `DamagedOutput`."""
    folder = _folder_of(job, trial)
    if mirror := Mirror.of(folder, job.store):
        mirror.pull(RESULT)
    Output.open(folder / RESULT).verify()
    return folder / RESULT
