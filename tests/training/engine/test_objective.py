"""The trainer takes any objective, with any number of losses and its own way to accumulate gradients."""

import numpy as np
import pytest
import torch
from transformers import PretrainedConfig

from bert_core.errors import Diverged
from bert_core.settings import OptimizerSettings
from tests.support.training import CPU
from training.data.batch import Step
from training.engine.checkpoints import Checkpoints
from training.engine.objective import Objective
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.engine.step_runner import StepRunner
from training.engine.trainer import Trainer
from training.trackers.tracker import Tracker


class PointRunner(StepRunner):
    def accumulate(self, step):
        losses = (self.model.weight[0] - self.model.point).square()
        losses.sum().backward()
        return losses.detach()


class ReachPoint(Objective):
    """Moves three weights to a point, with one loss for each."""

    loss_names = ("x", "y", "z")

    def __init__(self, point):
        settings = OptimizerSettings(steps=60, learning_rate=0.3, betas=(0.5, 0.9), weight_decay=0)
        self.model = torch.nn.Linear(3, 1, bias=False)
        self.model.point, self.model.config = torch.tensor(point), PretrainedConfig()
        self.runner = PointRunner(self.model, settings, Ranks(CPU), "fp32")
        self.phases = [Phase(settings, lambda step: Step([], torch.ones(3), np.ones(1)), save_every=30)]

    def score(self, state):
        return {"distance": torch.dist(self.model.weight[0], self.model.point).item()}

    def export(self, job, state, checkpoints):
        raise NotImplementedError


class Recorder(Tracker):
    def __init__(self):
        self.names = set()

    def add_scalars(self, step, values, *, flush=False):
        self.names |= values.keys()


def trainer_of(objective, folder):
    return Trainer(objective, Checkpoints(folder, objective.model, objective.runner))


def test_an_objective_of_ones_own_is_trained_logged_saved_and_resumed(tmp_path):
    trainer, recorder = trainer_of(ReachPoint([1.0, -2.0, 3.0]), tmp_path / "checkpoints"), Recorder()
    trainer.train([recorder])
    assert [row["step"] for row in trainer.state.curve] == [30, 60]
    assert recorder.names >= {"train/x", "train/y", "train/z", "distance"}

    resumed = trainer_of(ReachPoint([1.0, -2.0, 3.0]), tmp_path / "checkpoints")
    assert resumed.state.resumed_from_step == 60
    assert resumed.objective.model.weight[0].tolist() == pytest.approx([1, -2, 3], abs=0.05)


def test_any_loss_that_is_no_number_stops_training_before_a_checkpoint_is_saved(tmp_path):
    with pytest.raises(Diverged, match="by step 10"):
        trainer_of(ReachPoint([1.0, 1.0, float("nan")]), tmp_path / "checkpoints").train()
    assert not (tmp_path / "checkpoints").exists()
