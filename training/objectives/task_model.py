"""An encoder with a task's head, and the task's rows as one rank has them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import transformers
from torch.nn.functional import pad

from bert_core.errors import Diverged
from bert_core.settings import TrainSettings
from bert_core.storage.manifest import Counters
from corpus.labelled.entities import OUTSIDE
from corpus.labelled.task import Task
from corpus.samples.arrays import flatten
from corpus.shards import INPUT_IDS
from training.data.batch import IGNORED, Batch, Capacity, Step, long_tensor
from training.data.dealing import deal, snug_room
from training.data.task_rows import (
    LABEL,
    TAGS,
    WORDS,
    count_cut,
    labelled_rows,
    length_limit,
    load_tokenizer,
    tagged_rows,
)
from training.devices.fast_path import choose_path
from training.devices.precision import autocast
from training.engine.ranks import Ranks
from training.evaluation.scores import score
from training.export.huggingface import export_with_loaded_tokenizer
from training.model.build import load_model
from training.objectives.heads import Classifier, Tagger

MICRO_BATCH_TOKENS = 4096


class TaskModel:
    def __init__(
        self,
        folder: Path,
        task: Task,
        ranks: Ranks,
        seed: int,
        length: int | None = None,
        train: TrainSettings | None = None,
    ) -> None:
        """`train` says how the model is run: its precision, its micro-batches and whether it is compiled."""
        train = train or TrainSettings()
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
            problem_type=None,  # a model that was fine-tuned before names its old task's
        )
        config = self.loaded.config
        self.path = choose_path(config, ranks, train)
        self.model = self.path.build(Tagger if is_tagged else Classifier, self.loaded)
        self.tokenizer = load_tokenizer(folder, config)
        if config.pad_token_id is None:  # decoders find a row's last token by it
            config.pad_token_id = self.tokenizer.pad_token_id or self.tokenizer.eos_token_id
        self.length = length_limit(self.loaded, self.tokenizer, length)
        rows_of = tagged_rows if is_tagged else labelled_rows
        self.train, self.dev = (rows_of(examples, self.tokenizer, self.length) for examples in (task.train, task.dev))
        self.longest_training_row = int(_needs(self.train)[0].max())
        longest = max(self.longest_training_row, int(_needs(self.dev)[0].max()))
        self.room = Capacity(max(train.micro_batch_tokens or MICRO_BATCH_TOKENS, longest))
        if self.path.is_padded:  # it pads each row to the longest, so short rows cost as much as long ones
            self.room = self.room._replace(sequences=self.room.tokens // longest)
        self._fixed_room = None
        if self.path.execution.compiler:
            self._fixed_room = snug_room(_needs(self.train), train.batch_size, ranks.size, self.room.tokens)
        # Scores are learned in standard units, so that prices need no other learning rate than stars.
        scores = self.train[LABEL].to_numpy() if task.kind == "score" else np.zeros(1)
        self._mean, self._deviation = float(scores.mean()), float(scores.std()) or 1.0

    def steps_per_epoch(self, batch_size: int) -> int:
        return -(-len(self.train) // batch_size)

    def load_step(self, batch_size: int, step: int) -> Step:
        epoch, index = divmod(step, self.steps_per_epoch(batch_size))
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.train))
        rows = self.train.take(order[index * batch_size :][:batch_size])
        needs = _needs(rows)
        # A rank with too few rows still takes part in each pass, with a stand-in.
        batches = [
            self._batch(rows.take(mine)) if len(mine) else self._batch(rows[:1]).ignored()
            for mine in deal(needs, self._fixed_room or self.room, self.ranks.rank, self.ranks.size)
        ]
        return Step.of([self._in_fixed_shapes(batch) for batch in batches], needs[0])

    @property
    def row_counters(self) -> Counters:
        return {"length": self.length, "cut_rows": {"train": count_cut(self.train), "dev": count_cut(self.dev)}}

    def dev_scores(self) -> Counters:
        answers = self.dev_answers()
        scores = score(self.task, answers) | self.path.counters()
        return {"seed": self.seed, **scores, "one_answer": len(set(answers)) == 1, "answers": answers.tolist()}

    @torch.no_grad()
    def dev_answers(self) -> np.ndarray:
        """For each row, or for each word. A word of which the tokenizer leaves nothing is in no entity."""
        self.model.eval()
        task, device = self.task, self.ranks.device
        answers = np.zeros(len(self.dev), float if task.kind == "score" else int)
        if task.kind == "tags":
            outside = task.labels.index(OUTSIDE) if OUTSIDE in task.labels else 0
            answers = np.full(sum(len(example.first) for example in task.dev), outside)
        for part in deal(_needs(self.dev), self.room):
            rows = self.dev.take(part)
            with autocast(self.path.precision, device):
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
        export_with_loaded_tokenizer(self.loaded, self.tokenizer, folder, self.length)

    def _in_fixed_shapes(self, batch: Batch) -> Batch:
        """Compiled code is made for one shape, so a batch is filled up to it with rows that have no label."""
        if not self._fixed_room:
            return batch
        filled, encoder, labels = batch.filling(self._fixed_room), self.model.encoder, batch.sequence_labels
        if encoder and labels is not None and encoder.architecture.pools_by_mean(self.loaded.config):
            # Such a model answers for each sequence of the batch, the fillers too.
            return replace(filled, sequence_labels=pad(labels, (0, len(filled.lengths) - len(labels)), value=IGNORED))
        return filled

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


def _needs(rows: pa.Table) -> np.ndarray:
    """What each row takes of a `Capacity`: its tokens, one target and one sequence."""
    lengths = flatten(rows[INPUT_IDS])[1]
    return np.stack([lengths, np.ones_like(lengths), np.ones_like(lengths)])
