"""Fine-tuning that finds its own length: it ends when rows that it does not train on stop improving."""

from statistics import fmean
from typing import Any

import numpy as np

from corpus.labelled.task import Task
from corpus.samples.ragged_arrays import flatten
from corpus.shards import INPUT_IDS
from training.data.batch import long_tensor
from training.engine.adversarial_runner import AdversarialRunner
from training.engine.checkpoints import TrainingState
from training.engine.objective import Figures, Objective
from training.engine.phase import Phase
from training.evaluation.fitting import WIDEST_NARROW_MODEL, Schedule, trains_adversarially
from training.evaluation.scores import SeedResult, gives_one_answer, metrics_of
from training.model.seen_words import SeenWords
from training.objectives.fine_tuning import FineTuning
from training.optim.optimizer import RateFactors, make_optimizer
from training.optim.weight_average import WeightAverage

WARMUP_EPOCHS = 0.5
MUON_RATES = RateFactors(layers=3, words=0.3, classifier=10)
"""The word embeddings learn slowly, since through them a small model would learn its rows by heart."""


class EarlyStopping(Objective):
    """Trains at a constant rate, scores the averaged weights after each epoch, and remembers the best.

    The dev rows of `tuning` must be validation rows. If it has none, all epochs are run and the last one counts.
    """

    divergence_message = FineTuning.divergence_message

    def __init__(self, tuning: FineTuning, *, chose_rate: bool) -> None:
        """The optimiser is chosen too, unless the rate is the user's, who means it for AdamW."""
        self.tuning = tuning
        self.model, self.path, self.label, self.row_length = tuning.model, tuning.path, tuning.label, tuning.row_length
        (plain,) = tuning.phases
        if not self.path.is_padded:
            seen = long_tensor(np.unique(flatten(tuning.train_rows[INPUT_IDS])[0]))
            self.model.set_input_embeddings(SeenWords(self.model.get_input_embeddings(), seen))
        width, is_free_to_choose = self.model.config.hidden_size, chose_rate and not self.path.is_padded
        is_eager = not (self.path.execution.compiler or self.path.replays_graphs)
        if is_free_to_choose and is_eager and trains_adversarially(len(tuning.task.train), width):
            self.runner = AdversarialRunner(tuning.head, tuning.train, tuning.ranks, self.path.precision)
        else:
            self.runner = self.path.runner(tuning.head, tuning.train, tuning.ranks)
        if is_free_to_choose and width <= WIDEST_NARROW_MODEL:
            muon = plain.settings.model_copy(update={"optimizer": "muon"})
            self.runner.optimizer = make_optimizer(tuning.head, muon, MUON_RATES)
        self.average = WeightAverage(self.runner.optimizer)
        tuning.weigh_rare_classes()

        self._patience = Schedule.of(len(tuning.task.train), tuning.train.batch_size).patience
        warmup = WARMUP_EPOCHS * tuning.epoch_steps / plain.last_step
        constant = plain.settings.model_copy(update={"warmup": warmup, "constant": 1 - warmup})
        self.phases = [Phase(constant, plain.load_step, score_every=tuning.epoch_steps)]

    def after_step(self, step: int) -> None:
        self.average.update(step)

    def score(self, state: TrainingState) -> Figures:
        """The validation score is the mean of the task's metrics, so that rare classes count too."""
        score, has_one_answer = 0.0, False
        if (task := self.tuning.task).dev:
            with self.average.in_model():
                self.tuning.choose_threshold()
                answers = self.tuning.answers(task.dev)
            score, has_one_answer = fmean(metrics_of(task, answers).values()), gives_one_answer(answers)
        if score >= max(_scores(state), default=score):
            state.best_step = state.step
            self.average.mark_as_best()
        return {"score": score, "one_answer": int(has_one_answer)}

    def has_converged(self, state: TrainingState) -> bool:
        """A model that gives one answer to every row has not begun to learn, so it is given all its epochs."""
        if not self.tuning.task.dev or state.curve[-1]["one_answer"]:
            return False
        return len(state.curve) - 1 - int(np.argmax(_scores(state))) >= self._patience

    def result(self, task: Task, state: TrainingState, **record: Any) -> SeedResult:
        """Puts the best weights into the model, and has it answer the dev and the test rows of the whole task."""
        self.average.load_best()
        if isinstance(words := self.model.get_input_embeddings(), SeenWords):
            self.model.set_input_embeddings(words.merged())
        best = next(row for row in state.curve if row["step"] == state.best_step)
        record |= {"epochs": len(state.curve), "best_epoch": state.curve.index(best) + 1}
        if rows := len(self.tuning.task.dev):
            self.tuning.choose_threshold()
            self.tuning.temper_confidence()
            record |= {"validation_rows": rows, "validation_score": best["score"]}
        return self.tuning.result(task, **record).model_copy(update={"has_collapsed": bool(best["one_answer"])})


def _scores(state: TrainingState) -> list[float]:
    return [row["score"] or 0 for row in state.curve]
