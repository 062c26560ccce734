"""Fine-tuning as a run's training stage: on all workers, with scores and a checkpoint after each epoch."""

import math
import shutil
from contextlib import closing
from functools import partial

import torch

from bert_core.events import Curve, Progress, emit, say
from bert_core.files import write_json
from bert_core.mirror import Mirror
from bert_core.scores import METRIC_NAMES
from training.batch import Room
from training.checkpoints import Checkpoints, TrainingState
from training.export import export
from training.jobs import METRICS, MODEL, TENSORBOARD, FinetuneJob
from training.logs import Curves
from training.loop import Learner
from training.precision import choose_precision, prepare_for
from training.ranks import Ranks
from training.scores import over_seeds
from training.task_model import ROOM, TaskModel


def train_on_task(job: FinetuneJob, device: torch.device) -> None:
    """Continues from the newest whole checkpoint. The first rank leaves model, metrics and curves in `job.folder`."""
    TaskTraining(job, Ranks.current(device)).run()


class TaskTraining:
    def __init__(self, job: FinetuneJob, ranks: Ranks) -> None:
        assert job.start.folder
        self.job, self.ranks, train = job, ranks, job.settings.train
        room = Room(train.micro_batch_tokens or ROOM.tokens)
        self.task = TaskModel(job.start.folder, job.task, ranks, train.seed, job.settings.evaluate.length, room)
        self.epoch_steps = self.task.steps_per_epoch(train.batch_size)
        steps = math.ceil(round(train.epochs * self.epoch_steps, 6)) if train.epochs else train.steps
        self.settings = train.model_copy(update={"steps": steps})
        precision = choose_precision(train.precision, ranks.device)
        prepare_for(precision, self.task.model, ranks.device)
        self.learner = Learner(self.task.model, self.settings, ranks, precision)
        mirror = Mirror.of(job.checkpoints, job.store)
        self.checkpoints = Checkpoints(
            job.checkpoints, self.task.loaded, self.learner.optimizer, writes=ranks.is_first, mirror=mirror
        )

    def run(self) -> None:
        state = self._resume()
        first_step = state.step
        with closing(Curves(self.job.curve_folders if self.ranks.is_first else [], state.step)) as curves:
            try:
                self._train(state, curves)
            finally:
                self.checkpoints.wait()
        if self.ranks.is_first:
            self._write_results(state, first_step)

    def _train(self, state: TrainingState, curves: Curves) -> None:
        settings, losses = self.settings, []
        for result in self.learner.steps(partial(self.task.load_step, settings.batch_size), settings, state.step):
            state.step = result.step
            state.samples += len(result.lengths)
            state.tokens += int(result.lengths.sum())
            losses.append(result.losses[1])
            emit(Progress(label="Fine-tuning", done=state.step, total=settings.steps, unit="steps"))
            if state.step % (settings.checkpoint_every or self.epoch_steps) and state.step < settings.steps:
                continue
            scores = self.task.dev_scores(self.learner.precision)  # on every rank, so that all stop if it diverged
            figures = {
                "epoch": (state.step - 1) // self.epoch_steps,
                "train_loss": self.ranks.sum(torch.stack(losses).mean()).item(),
                **{name: scores[name] for name in self.job.task.metrics},
            }
            losses.clear()
            curves.add(state.step, figures, flush=True)
            state.curve.append({"step": state.step, **figures})
            emit(Curve(rows=state.curve))
            listed = ", ".join(f"{METRIC_NAMES.get(name, name)} {scores[name]:.4f}" for name in self.job.task.metrics)
            say(f"epoch {figures['epoch']}: {listed}, training loss {figures['train_loss']:.4f}")
            state.scaler = self.learner.scaler.state_dict()
            self.checkpoints.save(state, self.job.tokenizer, settings.keep_checkpoints)

    def _resume(self) -> TrainingState:
        if not (folder := self.checkpoints.to_resume(self.ranks)):
            return TrainingState()
        return self.checkpoints.load(folder, self.learner.scaler)

    def _write_results(self, state: TrainingState, first_step: int) -> None:
        job, learner = self.job, self.learner
        scores = self.task.dev_scores(learner.precision) | {"learning_rate": self.settings.learning_rate}
        export(self.task.loaded, job.tokenizer, job.folder / MODEL)
        shutil.copytree(job.checkpoints / TENSORBOARD, job.folder / TENSORBOARD, dirs_exist_ok=True)
        metrics = {
            "steps": state.step,
            "resumed_from_step": first_step,
            "epochs": state.step / self.epoch_steps,
            "tokens": state.tokens,
            "workers": self.ranks.size,
            "device": self.ranks.device.type,
            "precision": learner.precision,
            "curve": state.curve,
            "tasks": {job.task.name: over_seeds(job.task, [scores])},
        }
        write_json(job.folder / METRICS, metrics)
