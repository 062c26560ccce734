"""The one training loop. Pre-training, fine-tuning and evaluation all resume, score, save and pause here."""

from collections.abc import Sequence
from dataclasses import replace

from bert_core.errors import Paused
from bert_core.events import say
from training.engine.checkpoints import Checkpoints, TrainingState, read_state
from training.engine.extension import Extension
from training.engine.interruptions import InterruptionPoller
from training.engine.monitor import Monitor
from training.engine.objective import Objective
from training.engine.phase import Phase
from training.trackers.tracker import Tracker


class Trainer:
    """Trains an objective, starting from the checkpoint that it loads when it is made. Every rank has a trainer."""

    def __init__(self, objective: Objective, checkpoints: Checkpoints, extension: Extension | None = None) -> None:
        self.objective = objective
        self.checkpoints = checkpoints
        self.ranks = objective.runner.ranks
        self.phases = [*objective.phases[:-1], replace(objective.phases[-1], extension=extension)]
        self.state = self._resume(extension)

    def train(self, trackers: Sequence[Tracker] = ()) -> None:
        """Takes all the steps that are left. It raises `Paused`, with a checkpoint on disk, if a pause is requested."""
        monitor = Monitor(self.objective, self.state, trackers)
        try:
            if self.objective.scores_before_training and not self.state.curve:
                monitor.score()
            for number, phase in enumerate(self.phases):
                if self.state.step < phase.last_step:
                    self._enter_phase(number)
                    self._train_phase(phase, monitor)
            monitor.catch_up()
        finally:
            self.checkpoints.wait()

    def _train_phase(self, phase: Phase, monitor: Monitor) -> None:
        poller = InterruptionPoller(self.ranks)
        for result in self.objective.runner.steps(phase, self.state.step):
            self.objective.after_step(result.step)
            monitor.add(result)
            if phase.scores_after(result.step):
                monitor.score()
                if self.objective.has_converged(self.state):
                    return
            interruption = poller.after_step()
            if interruption or phase.saves_after(result.step):
                monitor.catch_up()
                self.checkpoints.save(self.state)
                monitor.restart_clock()
                poller.note_checkpoint()
            if interruption == "pause" and result.step < self.phases[-1].last_step:
                self.checkpoints.wait()
                self.ranks.wait_for_all()  # A rank that raised now would end the group while the first still writes.
                raise Paused(
                    f"Paused, with a checkpoint of step {result.step:,}. The same command continues from there."
                )

    def _enter_phase(self, number: int) -> None:
        if self.state.phase == number:
            return
        # Losses on other samples cannot be compared, so each phase has its own best checkpoint.
        self.state.phase, self.state.best_step, self.state.best_loss = number, None, None
        if self.ranks.is_first:
            say(f"Phase {number + 1} begins. Its held-out loss is on its own samples and masks.")

    def _resume(self, extension: Extension | None) -> TrainingState:
        """Loads this run's newest checkpoint, or else that of the run which it extends, or else nothing."""
        folder = self.checkpoints.newest()
        if folder and (reason := self.objective.reason_to_restart(read_state(folder))):
            if self.ranks.is_first:
                say(reason)
            self.checkpoints.discard_all()
            folder = None
        if folder:
            state = self.checkpoints.load(folder)
        elif extension:
            state = self.checkpoints.load_extended(extension)
        else:
            state = TrainingState(identity=self.checkpoints.identity)
        state.row_length = self.objective.row_length
        return state
