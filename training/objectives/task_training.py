"""Fine-tuning as a run's training stage: on all workers, with scores and a checkpoint after each epoch."""

import math
import shutil
from contextlib import closing
from functools import partial

import torch

from bert_core.errors import Diverged
from bert_core.events import Curve, Progress, emit, say
from bert_core.files import write_json
from bert_core.scores.wording import METRIC_NAMES
from bert_core.storage.mirror import Mirror
from training.data.task_rows import length_limit
from training.engine.checkpoints import Checkpoints, TrainingState, read_state
from training.engine.interruptions import Lookout
from training.engine.ranks import Ranks
from training.engine.trainer import Trainer
from training.evaluation.scores import record_scores
from training.export.huggingface import export
from training.jobs import METRICS, MODEL, TENSORBOARD, FinetuneJob
from training.objectives.task_model import TaskModel
from training.trackers.logs import Curves

UNRECORDED_LENGTH = 128
"""Where rows were cut by default in a checkpoint that does not record its `row_length`."""


def train_on_task(job: FinetuneJob, device: torch.device) -> None:
    """Continues from the newest whole checkpoint. The first rank leaves model, metrics and curves in `job.folder`."""
    TaskTraining(job, Ranks.current(device)).run()


class TaskTraining:
    def __init__(self, job: FinetuneJob, ranks: Ranks) -> None:
        assert job.start.folder
        self.job, self.ranks, train = job, ranks, job.settings.train
        self.task = TaskModel(job.start.folder, job.task, ranks, train.seed, job.settings.evaluate.length, train)
        self.epoch_steps = self.task.steps_per_epoch(train.batch_size)
        steps = math.ceil(round(train.epochs * self.epoch_steps, 6)) if train.epochs else train.steps
        self.settings = train.model_copy(update={"steps": steps})
        self.trainer = Trainer(self.task.model, self.settings, ranks, self.task.path.precision)
        mirror = Mirror.of(job.checkpoints, job.store)
        self.checkpoints = Checkpoints(
            job.checkpoints, self.task.loaded, self.trainer.optimizer, writes=ranks.is_first, mirror=mirror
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
        settings, lookout, unread = self.settings, Lookout(self.ranks), []
        for result in self.trainer.steps(partial(self.task.load_step, settings.batch_size), settings, state.step):
            state.step = result.step
            state.samples += len(result.lengths)
            state.tokens += int(result.lengths.sum())
            unread.append(result.losses[1])
            emit(Progress(label="Fine-tuning", done=state.step, total=settings.steps, unit="steps"))
            is_scored = (
                state.step % (settings.checkpoint_every or self.epoch_steps) == 0 or state.step == settings.steps
            )
            if not ((request := lookout.after_step()) or is_scored):
                continue
            state.loss_sum += self.ranks.sum(torch.stack(unread).sum()).item()
            unread.clear()
            if not math.isfinite(state.loss_sum):
                raise Diverged("Fine-tuning diverged: the loss is no longer a number. Lower the learning rate.")
            if is_scored:
                self._add_scores(state, curves)
            state.scaler, state.row_length = self.trainer.scaler.state_dict(), self.task.length
            self.checkpoints.save(state, self.job.tokenizer, settings.keep_checkpoints)
            lookout.note_checkpoint()
            if request == "pause" and state.step < settings.steps:
                self.checkpoints.pause(state, self.ranks)

    def _add_scores(self, state: TrainingState, curves: Curves) -> None:
        scores = self.task.dev_scores()  # on every rank, so that all stop if it diverged
        steps = state.step - ((state.curve[-1]["step"] or 0) if state.curve else 0)
        figures = {
            "epoch": (state.step - 1) // self.epoch_steps,
            "train_loss": state.loss_sum / steps,
            **{name: scores[name] for name in self.job.task.metrics},
        }
        state.loss_sum = 0
        curves.add(state.step, figures, flush=True)
        state.curve.append({"step": state.step, **figures})
        emit(Curve(rows=state.curve))
        listed = ", ".join(f"{METRIC_NAMES.get(name, name)} {scores[name]:.4f}" for name in self.job.task.metrics)
        say(f"epoch {figures['epoch']}: {listed}, training loss {figures['train_loss']:.4f}")

    def _resume(self) -> TrainingState:
        if not (folder := self.checkpoints.to_resume(self.ranks)):
            return TrainingState()
        if self._has_finished_on_shorter_rows(read_state(folder)):
            self.ranks.from_first(0)  # every rank has read the state before it is deleted
            if self.ranks.is_first:
                say("The finished checkpoint was trained on rows that were cut shorter, so fine-tuning starts again.")
            self.checkpoints.discard_all()
            return TrainingState()
        return self.checkpoints.load(folder, self.trainer.scaler)

    def _has_finished_on_shorter_rows(self, state: TrainingState) -> bool:
        """A run that has steps left goes on from its checkpoint, and reads the longer rows in those steps."""
        if state.row_length or state.step < self.settings.steps:
            return False
        asked, limit = self.job.settings.evaluate.length, length_limit(self.task.loaded, self.task.tokenizer)
        return self.task.longest_training_row > min(asked or UNRECORDED_LENGTH, limit)

    def _write_results(self, state: TrainingState, first_step: int) -> None:
        job = self.job
        scores = self.task.dev_scores() | {"learning_rate": self.settings.learning_rate}
        export(self.task.loaded, job.tokenizer, job.folder / MODEL, self.task.length)
        shutil.copytree(job.checkpoints / TENSORBOARD, job.folder / TENSORBOARD, dirs_exist_ok=True)
        metrics = {
            "steps": state.step,
            "exported": "last",  # the dev rows are reported, so they choose nothing
            "resumed_from_step": first_step,
            "epochs": state.step / self.epoch_steps,
            "tokens": state.tokens,
            "workers": self.ranks.size,
            "device": self.ranks.device.type,
            **self.task.path.counters(),
            "curve": state.curve,
            "tasks": {job.task.name: record_scores(job.task, [scores], job.folder) | self.task.row_counters},
        }
        write_json(job.folder / METRICS, metrics)
