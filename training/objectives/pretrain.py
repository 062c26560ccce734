"""Pre-training from shards to an exported model. Each worker calls `pretrain`, under any launcher or none."""

import math
import shutil
from contextlib import closing
from typing import Any

import numpy as np
import torch

from bert_core.errors import DamagedOutput, UserError
from bert_core.events import say, warn
from bert_core.files import file_digest, write_json
from bert_core.storage.mirror import Mirror
from corpus.tokenizer.files import TOKENIZER_FILE, load_tokenizer, load_vocabulary
from training.data.batch import Capacity
from training.devices.fast_path import Work, set_up
from training.engine.best_model import Candidate, model_to_export
from training.engine.checkpoints import Checkpoints, TrainingState, open_checkpoint, read_state
from training.engine.interruptions import Lookout
from training.engine.monitor import Monitor
from training.engine.ranks import Ranks
from training.engine.trainer import Trainer
from training.export.huggingface import export, export_checkpoint
from training.jobs import LOGS, METRICS, MODEL, TENSORBOARD, TrainJob, deciding_settings, schedules
from training.model.build import pretraining_model
from training.model.sizes import CPU_MICRO_BATCH_TOKENS
from training.objectives.heads import Pretrainer
from training.objectives.heldout import Heldout
from training.objectives.phase import Phase, plan_phases


def pretrain(job: TrainJob, device: torch.device) -> None:
    """Continues from the newest whole checkpoint. The first rank leaves model, metrics and curves in `job.folder`."""
    Pretraining(job, Ranks.current(device)).run()


def _work_of(job: TrainJob) -> Work:
    phases = list(zip(schedules(job.settings, job.data), job.data, strict=True))
    return Work(
        steps=sum(train.steps for train, _ in phases),
        tokens=sum(train.steps * train.batch_size * data.tokens // data.rows for train, data in phases),
    )


class Pretraining:
    def __init__(self, job: TrainJob, ranks: Ranks) -> None:
        self.job = job
        self.ranks = ranks
        model = self._starting_model()
        self.config = model.config
        setup = set_up(model, job.settings.train, ranks, _work_of(job))
        self.trainer, self.path = setup.trainer, setup.path
        vocabulary = load_vocabulary(job.tokenizer)
        self.phases = plan_phases(
            job.settings, job.data, vocabulary, ranks, setup.room, fixed_shapes=setup.fixed_shapes
        )
        mirror = Mirror.of(job.checkpoints, job.store)
        self.checkpoints = Checkpoints(
            job.checkpoints, model, self.trainer.optimizer, writes=ranks.is_first, mirror=mirror
        )

    def run(self) -> None:
        state = self._resume()
        first_step = state.step
        monitor = Monitor(state, self.trainer, self.config, self.phases, self.job)
        with closing(monitor):
            try:
                if not state.curve:
                    monitor.add_heldout(self.phases[0].heldout.scores(self.trainer))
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
        done, lookout = state.step - phase.earlier_steps, Lookout(self.ranks)
        for result in self.trainer.steps(phase.load_step, phase.train, done, phase.earlier_steps):
            monitor.add(result)
            if phase.checks_after(result.step):
                monitor.read_losses()
                monitor.add_heldout(scores := phase.heldout.scores(self.trainer))
                loss = scores["heldout_loss"]
                if phase.saves_after(result.step) and (state.best_loss is None or loss < state.best_loss):
                    state.best_step, state.best_loss = result.step, loss
            # A checkpoint that the clock asks for is never the best one, or the model would depend on the clock.
            if (request := lookout.after_step()) or phase.saves_after(result.step):
                monitor.read_losses()
                state.scaler = self.trainer.scaler.state_dict()
                self.checkpoints.save(state, self.job.tokenizer, phase.train.keep_checkpoints)
                monitor.restart_clock()
                lookout.note_checkpoint()
            if request == "pause" and result.step < self.phases[-1].last_step:
                self.checkpoints.pause(state, self.ranks)

    def _resume(self) -> TrainingState:
        identity = self._identity()
        if not (folder := self.checkpoints.to_resume(self.ranks)):
            return TrainingState(identity=identity)
        theirs = read_state(folder).identity or identity
        if differing := sorted(name for name in theirs | identity if theirs.get(name) != identity.get(name)):
            listed = "; ".join(f"{name} was {theirs.get(name)} and is {identity.get(name)}" for name in differing)
            raise UserError(f"{folder} is from another run: {listed}. Move it away, or give it to --init-from.")
        return self.checkpoints.load(folder, self.trainer.scaler)

    def _identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = {"the tokenizer": file_digest(self.job.tokenizer / TOKENIZER_FILE)[:12]}
        identity |= {f"the data of phase {phase.number + 1}": phase.stream.fingerprint for phase in self.phases}
        for section, values in deciding_settings(self.job.settings, self.job.start).items():
            if isinstance(values, dict):
                identity |= {f"{section}.{key}": value for key, value in values.items()}
            else:
                identity[section] = values
        return identity

    def _starting_model(self) -> Any:
        """It is the same at every call, so the start needs no checkpoint."""
        return pretraining_model(self.job.settings, self.job.tokenizer, self.job.start, self.job.token_counts)

    def _candidates(self, state: TrainingState) -> dict[Candidate, dict[str, Any]]:
        """The step and the scores, on the last phase's held-out samples, of each model that can be exported."""
        rows = {row["step"]: row for row in state.curve}
        candidates: dict[Candidate, dict[str, Any]] = {"last": rows[state.step]}
        if state.best_step:
            candidates["best"] = rows[state.best_step]
        if len(self.phases) == 1:
            candidates["start"] = rows[0]
        elif self.job.start.folder:
            candidates["start"] = {"step": 0, **self._scores_of_start()}
        return candidates

    def _scores_of_start(self) -> dict[str, float]:
        """The curve has them for the first phase's samples only. The first rank takes these alone."""
        job, alone = self.job, Ranks(self.ranks.device)
        heldout = Heldout(job.data[-1].heldout, load_vocabulary(job.tokenizer), alone, Capacity(CPU_MICRO_BATCH_TOKENS))
        model = Pretrainer(self._starting_model())
        return heldout.scores(Trainer(model, job.settings.train, alone, self.trainer.precision))

    def _choose(self, candidates: dict[Candidate, dict[str, Any]]) -> Candidate:
        losses = {name: row["heldout_loss"] for name, row in candidates.items()}
        if model_to_export(losses, self.job.settings.train) == "best":
            try:
                open_checkpoint(self.checkpoints.of_step(candidates["best"]["step"]))
            except DamagedOutput as damage:
                warn(f"{damage}. It was the best checkpoint, and cannot be exported.")
                del losses["best"]
        return model_to_export(losses, self.job.settings.train)

    def _write_results(self, state: TrainingState, metrics: dict[str, Any]) -> None:
        job, heldout, candidates = self.job, self.phases[-1].heldout, self._candidates(state)
        row = candidates[exported := self._choose(candidates)]
        if exported == "start":
            export(model := self._starting_model(), job.tokenizer, job.folder / MODEL)
        else:
            model = export_checkpoint(self.checkpoints.of_step(row["step"]), job.folder / MODEL, job.tokenizer)
        for name in (TENSORBOARD, LOGS):
            if (job.checkpoints / name).is_dir():
                shutil.copytree(job.checkpoints / name, job.folder / name, dirs_exist_ok=True)
        results = {
            "steps": state.step,
            "exported": exported,
            "exported_step": row["step"],
            **{name: value for name, value in row.items() if name not in ("step", "train_loss")},
            "heldout_perplexity": math.exp(row["heldout_loss"]),
            "last_heldout_loss": candidates["last"]["heldout_loss"],
            "start_heldout_loss": candidates.get("start", {}).get("heldout_loss"),
            "best_step": state.best_step,
            "best_heldout_loss": state.best_loss,
            **heldout.unigram_scores(np.load(job.token_counts)),
            "tokens": state.tokens,
            "epochs": sum(phase.passes for phase in self.phases),
            "phases": [{"steps": phase.train.steps, "epochs": phase.passes} for phase in self.phases],
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
            "workers": self.ranks.size,
            "device": self.ranks.device.type,
            **self.path.counters(),
            "curve": state.curve,
            "filled_in": heldout.filled_in(Pretrainer(model), load_tokenizer(job.tokenizer)),
        }
        write_json(job.folder / METRICS, metrics | results)
