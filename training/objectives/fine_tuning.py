"""What the objectives of labelled tasks share. Fine-tuning mode and evaluation both train with them."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from bert_core.errors import Diverged
from bert_core.events import say
from bert_core.results.scores import METRIC_NAMES, RowCounts, SeedScores
from bert_core.results.training import DevPoint, FinetuneMetrics
from bert_core.settings import TrainSettings
from corpus.labelled.task import Example, Task
from training.data.batch import Batch, Capacity, Step
from training.data.dealing import capacity_for, deal, micro_batches, tightest_capacity
from training.data.task_rows import TASK_INPUTS, TaskInputs, count_cut, length_limit, load_auto_tokenizer, needs_of
from training.devices.fast_path import choose_path
from training.devices.precision import autocast
from training.devices.speedups import asked_speedups
from training.engine.checkpoints import Checkpoints, TrainingState
from training.engine.objective import Figures, Objective
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.evaluation.scores import SeedResult, gives_one_answer, metrics_of, record_scores
from training.export.huggingface import export, export_with_loaded_tokenizer
from training.jobs import MODEL, WorkerJob
from training.model.build import load_model
from training.model.costs import RunSize
from training.objectives.heads import Classifier

SMALL_MICRO_BATCH_TOKENS = 4096
UNRECORDED_LENGTH = 128
"""A checkpoint that does not record its `row_length` was trained on rows cut to this length, unless one was set."""


class Answered(NamedTuple):
    answers: np.ndarray
    """There is one for each row, for each of its possible labels or for each of its words."""
    confidences: np.ndarray
    """These are the probabilities that the model gives to its answers."""


class FineTuning(Objective):
    """Trains an encoder with a new head on a task's training rows, and scores it on the dev rows."""

    model_class: ClassVar[Any]
    """This is the `AutoModelFor...` class of transformers that adds the head."""
    head_class: ClassVar[type[Classifier]]
    problem_type: ClassVar[str | None] = None
    """The saved config tells transformers by this how to read the outputs."""
    label = "Fine-tuning"
    divergence_message = "Fine-tuning diverged: {sign}. Lower the learning rate."

    def __init__(self, folder: Path, task: Task, ranks: Ranks, train: TrainSettings, length: int | None = None) -> None:
        """Loads the model in `folder`. Rows are cut to `length` tokens, or else to as many as the model reads."""
        self.task, self.ranks, self._asked_length = task, ranks, length
        labels = dict(enumerate(task.labels or ["score"]))
        torch.manual_seed(train.seed)
        self.model = load_model(
            self.model_class,
            folder,
            id2label=labels,
            label2id={name: number for number, name in labels.items()},
            problem_type=self.problem_type,
        )
        config = self.model.config
        self.tokenizer = load_auto_tokenizer(folder, config)
        if config.pad_token_id is None:  # A decoder finds a row's last token by it.
            config.pad_token_id = self.tokenizer.pad_token_id or self.tokenizer.eos_token_id
        self.row_length: int = length_limit(self.model, self.tokenizer, length)
        self.train_rows = self.rows_of(task.train)

        self.epoch_steps = math.ceil(len(self.train_rows) / train.batch_size)
        steps = math.ceil(round(train.epochs * self.epoch_steps, 6)) if train.epochs else train.steps
        self.train = train = train.model_copy(update={"steps": steps})
        self.phases = [Phase(train, self._load_step, save_every=train.checkpoint_every or self.epoch_steps)]

        needs = needs_of(self.train_rows)
        size = RunSize(steps, tokens=int(steps * train.batch_size * needs[0].mean()), length=needs[0].mean())
        self.path = choose_path(config, ranks, train, size, fine_tunes=True)
        self.head = self.path.build(self.head_class, self.model)
        self.runner = self.path.runner(self.head, train, ranks)
        self._scoring_precision = self.path.precision
        self._most_tokens = self._micro_batch_tokens()
        self._capacity, self._fixed_capacity = self._capacity_for(self.train_rows), None
        if self.path.has_fixed_shapes and (self.path.execution.compiler or self.path.replays_graphs):
            self._fixed_capacity = tightest_capacity(needs, train.batch_size, ranks.size, self._capacity.tokens)

    @abstractmethod
    def rows_of(self, examples: list[Example]) -> pa.Table:
        """Tokenizes the examples."""

    @abstractmethod
    def batch_of(self, rows: pa.Table) -> Batch:
        """Concatenates the rows, with their labels."""

    @abstractmethod
    def answered(self, examples: list[Example]) -> Answered:
        """Runs the model on the examples."""

    def answers(self, examples: list[Example]) -> np.ndarray:
        return self.answered(examples).answers

    def weigh_rare_classes(self) -> None:
        """Makes the loss count rare classes for more, if the task has classes."""

    def choose_threshold(self) -> None:
        """Fits the output from which a label is given to the dev rows, which must be validation rows."""

    def temper_confidence(self) -> None:
        """Lowers the finished model's probabilities until they fit the dev rows, which must be validation rows."""

    def logits(self, rows: pa.Table) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yields the numbers of some of the rows with the model's outputs for them, until all have been seen."""
        self.head.eval()
        for part in deal(needs_of(rows), self._capacity_for(rows)):
            with torch.no_grad(), autocast(self._scoring_precision, self.ranks.device):
                logits = self.head.logits(self.batch_of(rows.take(part)).to(self.ranks.device)).float().cpu()
            if not logits.isfinite().all():
                raise Diverged(self.divergence_message.format(sign="the outputs are no longer numbers"))
            yield part, logits

    def result(self, task: Task, **record: Any) -> SeedResult:
        """Answers the dev and the test rows of the whole task. `record` has further fields of `SeedScores`."""
        if self.ranks.device.type == "cpu":  # `predict` runs in fp32 there, and must give these very answers.
            self._scoring_precision = "fp32"
        schedule, cut_train = self.phases[-1].settings, count_cut(self.rows_of(task.train))
        record |= {"seed": schedule.seed, "learning_rate": schedule.peak_rate, **self.path.counters()}

        def on_dev_rows(split: Task, test: SeedResult | None = None) -> SeedResult:
            answers, confidences = self.answered(split.dev)
            return SeedResult(
                scores=SeedScores.of(metrics_of(split, answers), one_answer=gives_one_answer(answers), **record),
                answers=answers.tolist(),
                confidences=confidences.round(4).tolist(),
                length=self.row_length,
                cut_rows=RowCounts(train=cut_train, dev=count_cut(self.rows_of(split.dev))),
                test=test,
            )

        return on_dev_rows(task, test=on_dev_rows(task.on_test) if task.on_test else None)

    def save(self, folder: Path) -> None:
        """Writes a plain Hugging Face folder, with the model's own tokenizer. Do not use the objective afterwards."""
        self._note_inputs()
        export_with_loaded_tokenizer(self.model, self.tokenizer, folder, self.row_length)

    def score(self, state: TrainingState) -> Figures:
        """Every rank scores the whole dev set, so that all stop if the model has diverged."""
        scores = metrics_of(self.task, self.answers(self.task.dev))
        scored_step = (state.curve[-1]["step"] or 0) if state.curve else 0
        epoch, loss = (state.step - 1) // self.epoch_steps, state.loss_sum / (state.step - scored_step)
        if self.ranks.is_first:
            listed = ", ".join(f"{METRIC_NAMES[name]} {value:.4f}" for name, value in scores.items())
            say(f"epoch {epoch}: {listed}, training loss {loss:.4f}")
        return {"epoch": epoch, "train_loss": loss, **scores}

    def export(self, job: WorkerJob, state: TrainingState, checkpoints: Checkpoints) -> FinetuneMetrics:
        scores = record_scores(self.task, [self.result(self.task)], job.folder)
        self._note_inputs()
        export(self.model, job.tokenizer.read(), job.folder / MODEL, self.row_length)
        return FinetuneMetrics(
            **self.common_metrics(state),
            exported="last",  # The dev scores are reported, so they must not choose the model.
            epochs=state.step / self.epoch_steps,
            curve=[DevPoint.model_validate(row) for row in state.curve],
            tasks={self.task.name: scores},
        )

    def data_identity(self) -> dict[str, str]:
        return {"the task": self.task.digest_without_test[:12]}

    def reason_to_restart(self, state: TrainingState) -> str | None:
        """Restarts a finished run whose rows were cut shorter than they are now. An unfinished one trains on."""
        if state.row_length or state.step < self.phases[-1].last_step:
            return None
        old_length = min(self._asked_length or UNRECORDED_LENGTH, length_limit(self.model, self.tokenizer))
        if needs_of(self.train_rows)[0].max() <= old_length:
            return None
        return "The finished checkpoint was trained on rows that were cut shorter, so fine-tuning starts again."

    def _note_inputs(self) -> None:
        inputs = TaskInputs(texts=len(self.task.train[0].texts), columns=self.task.text_columns)
        self.model.config.task_specific_params = {TASK_INPUTS: inputs.model_dump(mode="json")}

    def _micro_batch_tokens(self) -> int:
        if not self.path.is_padded and "large-micro-batches" in asked_speedups(self.train):
            return self.path.micro_batch_tokens(self.model.config, self.train, self.ranks)
        return self.train.micro_batch_tokens or SMALL_MICRO_BATCH_TOKENS

    def _capacity_for(self, rows: pa.Table) -> Capacity:
        return capacity_for(needs_of(rows), self._most_tokens, is_padded=self.path.is_padded)

    def _load_step(self, step: int) -> Step:
        epoch, index = divmod(step, self.epoch_steps)
        order = np.random.default_rng([self.train.seed, epoch]).permutation(len(self.train_rows))
        rows = self.train_rows.take(order[index * self.train.batch_size :][: self.train.batch_size])
        needs = needs_of(rows)
        capacity = self._fixed_capacity or self._capacity
        batches = micro_batches(needs, capacity, self.ranks, lambda mine: self.batch_of(rows.take(mine)))
        if self._fixed_capacity:
            batches = [batch.filled_to(self._fixed_capacity) for batch in batches]
        return Step.of(batches, [[self.head.labels(batch)] for batch in batches], needs[0])
