"""Evaluates an encoder by fine-tuning it on each task, once for each seed.

Each seed works in a folder of its own, which holds its checkpoint and, in the end, its result. So an evaluation that
is paused or killed keeps its finished seeds, and continues the others.
"""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Self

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
from training.engine.phase import Phase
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
    """Returns each task's dev scores after the last epoch. Nothing is chosen by them, not even the kept model."""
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
            SeedFolder.of(job, number, 0).move_model(job.folder / KEPT_MODELS / task.name)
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
    number, seed = part
    folder = SeedFolder.of(job, number, seed)
    if result := folder.find_result():
        return result
    if cores := cores_of_task():
        torch.set_num_threads(cores)
    objective = _objective(job, job.tasks[number], seed)
    checkpoints = Checkpoints(folder.path, objective.model, objective.runner, job.store)
    Trainer(objective, checkpoints).train()
    result = objective.result()
    folder.write_result(result, objective if job.settings.keep_model and seed == 0 else None)
    checkpoints.discard_all()  # With the store on S3, this also sends the result.
    return result


def _objective(job: EvaluateJob, task: Task, seed: int) -> FineTuning:
    settings, ranks = job.settings, Ranks(best_device() if job.use_gpu else torch.device("cpu"))
    precision: Precision | None = "fp32" if job.in_fp32 else None
    train = TrainSettings(
        epochs=settings.epochs, batch_size=settings.batch_size, epsilon=1e-8, seed=seed, precision=precision
    )
    objective = OBJECTIVE_OF_TASK_KIND[task.kind](job.model.read(), task, ranks, train, settings.length)
    objective.label = f"Fine-tuning on {task.name}, seed {seed}"
    # The epochs are neither scored nor saved, so a short evaluation writes no checkpoint at all.
    rate = settings.learning_rate or default_learning_rate(objective.model.config.hidden_size)
    (phase,) = objective.phases
    objective.phases = [Phase(phase.settings.model_copy(update={"learning_rate": rate}), phase.load_step)]
    return objective


@dataclass(frozen=True)
class SeedFolder:
    """The working folder of one task and seed. With the store on S3 it is mirrored, for any machine to go on from."""

    path: Path
    mirror: Mirror | None

    @classmethod
    def of(cls, job: EvaluateJob, task_number: int, seed: int) -> Self:
        path = job.folder / UNFINISHED / f"{job.tasks[task_number].name}-{seed}"
        return cls(path, Mirror.of(path, job.store))

    def find_result(self) -> SeedResult | None:
        with suppress(DamagedOutput):
            return SeedResult.model_validate_json((self._verified_result() / RESULT_FILE).read_bytes())
        return None

    def write_result(self, result: SeedResult, kept: FineTuning | None) -> None:
        """Stores the result, with the model of `kept` if that is given."""

        def build(folder: Path) -> Counters:
            write_text(folder / RESULT_FILE, result.model_dump_json())
            if kept:
                kept.save(folder / MODEL)
            return {}

        publish(self.path / RESULT, Spec("checkpoint", 1), build)

    def move_model(self, target: Path) -> None:
        shutil.copytree(self._verified_result() / MODEL, target, copy_function=shutil.move, dirs_exist_ok=True)

    def _verified_result(self) -> Path:
        if self.mirror:
            self.mirror.pull(RESULT)
        Output.open(self.path / RESULT).verify()
        return self.path / RESULT
