"""Pre-training from shards to an exported model. Each worker calls `pretrain`, under any launcher or none."""

import shutil
from contextlib import closing

import numpy as np
import torch

from bert_core.events import say
from bert_core.files import write_json
from corpus.masking import Masker
from corpus.tokenizer import load_tokenizer, load_vocabulary
from training.batch import Step
from training.checkpoints import Checkpoints, TrainingState
from training.export import export
from training.heldout import Heldout
from training.jobs import METRICS, MODEL, TENSORBOARD, TrainJob
from training.loader import MaskedSteps, SampleStream
from training.loop import train_steps
from training.model.build import pretraining_model
from training.model.heads import Pretrainer
from training.monitor import Monitor
from training.optimizer import make_optimizer
from training.ranks import Ranks

LONGEST_CHECKPOINT_INTERVAL = 1000


def pretrain(job: TrainJob, device: torch.device) -> None:
    """Continues from the newest whole checkpoint. The first rank leaves model, metrics and curves in `job.folder`."""
    Pretraining(job, Ranks.current(device)).run()


class Pretraining:
    def __init__(self, job: TrainJob, ranks: Ranks) -> None:
        self.job = job
        self.settings = job.settings.train
        self.ranks = ranks
        vocabulary = load_vocabulary(job.tokenizer)
        micro_batch_tokens = self.settings.micro_batch_tokens or ranks.default_micro_batch_tokens
        self.stream = SampleStream(job.shards, self.settings.seed)
        self.masked_steps = MaskedSteps(Masker.of(vocabulary, self.settings), ranks, micro_batch_tokens)
        self.heldout = Heldout(job.heldout, vocabulary, ranks, micro_batch_tokens)
        self.model = Pretrainer(pretraining_model(job.settings, vocabulary, job.start_from)).to(ranks.device)
        self.optimizer = make_optimizer(self.model, self.settings)
        self.checkpoints = Checkpoints(job.checkpoints, self.model.model, self.optimizer)

    def run(self) -> None:
        settings, state = self.settings, self._resume()
        first_step = state.step
        tenth = max(1, settings.steps // 10)
        heldout_every = settings.heldout_every or tenth
        checkpoint_every = settings.checkpoint_every or min(tenth, LONGEST_CHECKPOINT_INTERVAL)

        with closing(Monitor(state, settings, self.ranks, self.job.checkpoints / TENSORBOARD)) as monitor:
            if not state.curve:
                monitor.add_heldout(self.heldout.loss(self.model))
            for result in train_steps(self.model, self.optimizer, self._load_step, settings, self.ranks, first_step):
                monitor.add(result)
                is_last = result.step == settings.steps
                if is_last or result.step % heldout_every == 0:
                    monitor.read_losses()
                    monitor.add_heldout(self.heldout.loss(self.model))
                if is_last or result.step % checkpoint_every == 0:
                    monitor.read_losses()
                    if self.ranks.is_first:
                        self.checkpoints.save(state, keep=settings.keep_checkpoints)
                    monitor.restart_clock()
        if self.ranks.is_first:
            self._write_results(state, first_step)

    def _load_step(self, step: int) -> Step:
        return self.masked_steps(self.stream.take(step * self.settings.batch_size, self.settings.batch_size))

    def _resume(self) -> TrainingState:
        newest = self.ranks.from_first(self.checkpoints.newest_whole() if self.ranks.is_first else None)
        if newest is None:
            return TrainingState()
        state = self.checkpoints.load(newest)
        if self.ranks.is_first:
            say(f"Resuming from step {state.step:,}")
        return state

    def _write_results(self, state: TrainingState, first_step: int) -> None:
        job = self.job
        export(self.model.model, job.tokenizer, job.folder / MODEL)
        shutil.copytree(job.checkpoints / TENSORBOARD, job.folder / TENSORBOARD, dirs_exist_ok=True)
        metrics = {
            "steps": state.step,
            "resumed_from_step": first_step,
            "heldout_loss": state.curve[-1]["heldout_loss"],
            "unigram_loss": self.heldout.unigram_loss(np.load(job.token_counts)),
            "tokens_per_second": state.tokens / state.seconds,
            "tokens": state.tokens,
            "epochs": state.samples / self.stream.rows,
            "parameters": sum(parameter.numel() for parameter in self.model.parameters()),
            "workers": self.ranks.size,
            "device": self.ranks.device.type,
            "precision": "bf16" if self.ranks.uses_bf16 else "fp32",
            "curve": state.curve,
            "filled_in": self.heldout.filled_in(self.model, load_tokenizer(job.tokenizer)),
        }
        write_json(job.folder / METRICS, metrics)
