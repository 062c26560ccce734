"""An encoder with a task's head, and the task's rows as one rank has them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import transformers

from bert_core.errors import Diverged
from bert_core.manifest import Counters
from bert_core.settings import Precision
from corpus.arrays import flatten
from corpus.evaluation.entities import OUTSIDE
from corpus.evaluation.task import Task
from corpus.shards import INPUT_IDS
from training.batch import IGNORED, Batch, Room, Step, long_tensor
from training.dealing import deal
from training.model.attention import Attention, BucketedAttention, CpuDropoutAttention
from training.model.build import load_model
from training.model.dropout import use_cpu_dropout
from training.model.execution import Execution
from training.model.heads import Classifier, Tagger
from training.precision import autocast
from training.ranks import Ranks
from training.scores import score
from training.task_rows import LABEL, TAGS, WORDS, labelled_rows, load_tokenizer, longest_row, tagged_rows

DEFAULT_LENGTH = 128
ROOM = Room(tokens=32 * DEFAULT_LENGTH)


class TaskModel:
    def __init__(
        self, folder: Path, task: Task, ranks: Ranks, seed: int, length: int | None = None, room: Room = ROOM
    ) -> None:
        self.task, self.ranks, self.seed = task, ranks, seed
        is_tagged, labels = task.kind == "tags", dict(enumerate(task.labels or ["score"]))
        torch.manual_seed(seed)
        self.loaded = load_model(
            transformers.AutoModelForTokenClassification
            if is_tagged
            else transformers.AutoModelForSequenceClassification,
            folder,
            id2label=labels,
            label2id={name: number for number, name in labels.items()},
        )
        config = self.loaded.config
        execution = Execution(BucketedAttention)
        if ranks.device.type == "cpu":
            use_cpu_dropout(self.loaded)
            execution = Execution(
                CpuDropoutAttention if getattr(config, "attention_probs_dropout_prob", 0) else Attention
            )
        self.model = (Tagger if is_tagged else Classifier)(self.loaded, execution)
        self.tokenizer = load_tokenizer(folder, config)
        if config.pad_token_id is None:  # decoders find a row's last token by it
            config.pad_token_id = self.tokenizer.pad_token_id or self.tokenizer.eos_token_id
        length = min(length or DEFAULT_LENGTH, longest_row(config, self.tokenizer))
        self.room = Room(max(room.tokens, length))
        rows_of = tagged_rows if is_tagged else labelled_rows
        self.train, self.dev = (rows_of(examples, self.tokenizer, length) for examples in (task.train, task.dev))
        # Scores are learned in standard units, so that prices need no other learning rate than stars.
        scores = self.train[LABEL].to_numpy() if task.kind == "score" else np.zeros(1)
        self._mean, self._deviation = float(scores.mean()), float(scores.std()) or 1.0

    def steps_per_epoch(self, batch_size: int) -> int:
        return -(-len(self.train) // batch_size)

    def load_step(self, batch_size: int, step: int) -> Step:
        epoch, index = divmod(step, self.steps_per_epoch(batch_size))
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.train))
        rows = self.train.take(order[index * batch_size :][:batch_size])
        lengths = flatten(rows[INPUT_IDS])[1]
        # A rank with too few rows still takes part in each pass, with a stand-in.
        batches = [
            self._batch(rows.take(mine)) if len(mine) else self._batch(rows[:1]).ignored()
            for mine in deal(lengths[None], self.room, self.ranks.rank, self.ranks.size)
        ]
        return Step.of(batches, lengths)

    def dev_scores(self, precision: Precision) -> Counters:
        answers = self.dev_answers(precision)
        return {"seed": self.seed, **score(self.task, answers), "one_answer": len(set(answers)) == 1}

    @torch.no_grad()
    def dev_answers(self, precision: Precision) -> np.ndarray:
        """For each row, or for each word. A word of which the tokenizer leaves nothing is in no entity."""
        self.model.eval()
        task, device = self.task, self.ranks.device
        answers = np.zeros(len(self.dev), float if task.kind == "score" else int)
        if task.kind == "tags":
            outside = task.labels.index(OUTSIDE) if OUTSIDE in task.labels else 0
            answers = np.full(sum(len(example.first) for example in task.dev), outside)
        for part in deal(flatten(self.dev[INPUT_IDS])[1][None], self.room):
            rows = self.dev.take(part)
            with autocast(precision, device):
                logits = self.model.logits(self._batch(rows).to(device)).float().cpu()
            if not logits.isfinite().all():
                raise Diverged("Fine-tuning diverged: the outputs are no longer numbers. Lower the learning rate.")
            places = flatten(rows[WORDS])[0] if task.kind == "tags" else np.asarray(part)
            given = logits[:, 0] * self._deviation + self._mean if task.kind == "score" else logits.argmax(1)
            answers[places[places != IGNORED]] = given.numpy()
        return answers

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        """As a plain Hugging Face folder, whose scores are in the task's own units. Call it last."""
        if self.task.kind == "score":
            head = [each for each in self.loaded.modules() if isinstance(each, torch.nn.Linear)][-1]
            head.weight.mul_(self._deviation)
            if head.bias is not None:
                head.bias.mul_(self._deviation).add_(self._mean)
            self.loaded.config.problem_type = "regression"
        self.loaded.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def _batch(self, rows: pa.Table) -> Batch:
        batch = Batch.of(rows, LABEL)
        if self.task.kind == "score":
            scores = (rows[LABEL].to_numpy() - self._mean) / self._deviation
            return replace(batch, sequence_labels=torch.from_numpy(scores).float())
        if self.task.kind == "tags":
            tags = flatten(rows[TAGS])[0]
            positions = np.flatnonzero(tags != IGNORED)
            return replace(batch, masked_positions=long_tensor(positions), masked_labels=long_tensor(tags[positions]))
        return batch
