"""Pre-training from shards to an exported model. Each worker calls `pretrain`, under any launcher or none."""

import math
import shutil
from contextlib import closing
from typing import Any

import numpy as np
import torch

from bert_core.errors import DamagedOutput, Paused, UserError
from bert_core.events import say, warn
from bert_core.files import file_digest, write_json
from bert_core.mirror import Mirror
from corpus.tokenizer import TOKENIZER_FILE, load_tokenizer, load_vocabulary
from training.checkpoints import Checkpoints, TrainingState, open_checkpoint, read_state
from training.export import export_checkpoint
from training.fast_path import set_up
from training.jobs import LOGS, METRICS, MODEL, TENSORBOARD, TrainJob, deciding_settings
from training.model.build import pretraining_model
from training.model.heads import Pretrainer
from training.monitor import Monitor
from training.phase import Phase, plan_phases
from training.ranks import Ranks


def pretrain(job: TrainJob, device: torch.device) -> None:
    """Continues from the newest whole checkpoint. The first rank leaves model, metrics and curves in `job.folder`."""
    Pretraining(job, Ranks.current(device)).run()


class Pretraining:
    def __init__(self, job: TrainJob, ranks: Ranks) -> None:
        self.job = job
        self.ranks = ranks
        model = pretraining_model(job.settings, job.tokenizer, job.start, job.token_counts)
        self.config = model.config
        setup = set_up(model, job.settings.train, ranks)
        self.learner = setup.learner
        vocabulary = load_vocabulary(job.tokenizer)
        self.phases = plan_phases(
            job.settings, job.data, vocabulary, ranks, setup.room, fixed_shapes=setup.fixed_shapes
        )
        mirror = Mirror.of(job.checkpoints, job.store)
        self.checkpoints = Checkpoints(
            job.checkpoints, model, self.learner.optimizer, writes=ranks.is_first, mirror=mirror
        )

    def run(self) -> None:
        state = self._resume()
        first_step = state.step
        monitor = Monitor(state, self.learner, self.config, self.phases, self.job)
        with closing(monitor):
            try:
                if not state.curve:
                    monitor.add_heldout(self.phases[0].heldout.scores(self.learner))
                for phase in self.phases:
                    if state.step < phase.last_step:
                        self._train(phase, state, monitor)
            finally:
                self.checkpoints.wait()
        if self.ranks.is_first:
            speed = monitor.speed(state.tokens, state.samples, state.flops, state.seconds_waited, state.seconds)
            self._write_results(state, {"resumed_from_step": first_step, **speed})

    def _train(self, phase: Phase, state: TrainingState, monitor: Monitor) -> None:
        if state.phase != phase.number:  # losses on other samples cannot be compared
            state.phase, state.best_step, state.best_loss = phase.number, None, None
            if self.ranks.is_first:
                say(f"Phase {phase.number + 1} begins. Its held-out loss is on its own samples and masks.")
        done = state.step - phase.earlier_steps
        for result in self.learner.steps(phase.load_step, phase.train, done, phase.earlier_steps):
            monitor.add(result)
            if phase.checks_after(result.step):
                monitor.read_losses()
                monitor.add_heldout(scores := phase.heldout.scores(self.learner))
                loss = scores["heldout_loss"]
                if phase.saves_after(result.step) and (state.best_loss is None or loss < state.best_loss):
                    state.best_step, state.best_loss = result.step, loss
            pauses = monitor.is_asked_to_pause and result.step < self.phases[-1].last_step
            if pauses or phase.saves_after(result.step):
                state.scaler = self.learner.scaler.state_dict()
                self.checkpoints.save(state, self.job.tokenizer, phase.train.keep_checkpoints)
                monitor.restart_clock()
            if pauses:
                self.checkpoints.wait()
                step = self.ranks.from_first(state.step)  # no rank may fail the group while the first still writes
                raise Paused(f"Paused, with a checkpoint of step {step:,}. The same command continues from there.")

    def _resume(self) -> TrainingState:
        identity = self._identity()
        if not (folder := self.checkpoints.to_resume(self.ranks)):
            return TrainingState(identity=identity)
        theirs = read_state(folder).identity or identity
        if differing := sorted(name for name in theirs | identity if theirs.get(name) != identity.get(name)):
            listed = "; ".join(f"{name} was {theirs.get(name)} and is {identity.get(name)}" for name in differing)
            raise UserError(f"{folder} is from another run: {listed}. Move it away, or give it to --init-from.")
        return self.checkpoints.load(folder, self.learner.scaler)

    def _identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = {"the tokenizer": file_digest(self.job.tokenizer / TOKENIZER_FILE)[:12]}
        identity |= {f"the data of phase {phase.number + 1}": phase.stream.fingerprint for phase in self.phases}
        for section, values in deciding_settings(self.job.settings, self.job.start).items():
            if isinstance(values, dict):
                identity |= {f"{section}.{key}": value for key, value in values.items()}
            else:
                identity[section] = values
        return identity

    def _step_to_export(self, state: TrainingState) -> int:
        if self.job.settings.train.export != "best" or not state.best_step:
            return state.step
        try:
            return open_checkpoint(self.checkpoints.of_step(state.best_step)).step
        except DamagedOutput as damage:
            warn(f"{damage}. The last checkpoint is exported in place of the best.")
            return state.step

    def _write_results(self, state: TrainingState, metrics: dict[str, Any]) -> None:
        job, heldout, step = self.job, self.phases[-1].heldout, self._step_to_export(state)
        model = export_checkpoint(self.checkpoints.of_step(step), job.folder / MODEL, job.tokenizer)
        for name in (TENSORBOARD, *[LOGS] * bool(job.settings.train.log)):
            shutil.copytree(job.checkpoints / name, job.folder / name, dirs_exist_ok=True)
        row = next(row for row in state.curve if row["step"] == step)
        results = {
            "steps": state.step,
            "exported_step": step,
            **{name: value for name, value in row.items() if name not in ("step", "train_loss")},
            "heldout_perplexity": math.exp(row["heldout_loss"] or 0),
            "best_step": state.best_step,
            "best_heldout_loss": state.best_loss,
            **heldout.unigram_scores(np.load(job.token_counts)),
            "tokens": state.tokens,
            "epochs": sum(phase.passes for phase in self.phases),
            "phases": [{"steps": phase.train.steps, "epochs": phase.passes} for phase in self.phases],
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
            "workers": self.ranks.size,
            "device": self.ranks.device.type,
            "precision": self.learner.precision,
            "curve": state.curve,
            "filled_in": heldout.filled_in(Pretrainer(model), load_tokenizer(job.tokenizer)),
        }
        write_json(job.folder / METRICS, metrics | results)
