import numpy as np
import pytest

from bert_core.settings.options import resolve_settings
from training.model.costs import RunSize, training_flops
from training.model.sizes import ModelShape

SHAPE = ModelShape(64, 2, 96, 3, 1000, windows=[None, 8, 8], attention_dropout=0)


def test_a_run_is_the_sum_of_its_phases_however_their_lengths_are_given():
    phases = ["train.steps=10", "train.batch_size=4", "phase2.length=256", "phase2.epochs=2", "phase2.mask_rate=0.5"]
    size = RunSize.of(resolve_settings("bert-tiny", [*phases, "train.mask_rate=0.25"]), [(100, 3000), (20, 4000)])
    assert size[:3] == (10 + 10, 1200 + 8000, 300 + 4000)


def test_a_run_costs_what_its_steps_cost():
    settings = resolve_settings("bert-tiny", ["train.steps=10", "train.batch_size=4", "train.mask_rate=0.25"])
    step = training_flops(SHAPE, np.full(4, 30), 0.25)
    assert RunSize.of(settings, [(100, 3000)]).flops(SHAPE) == pytest.approx(10 * step)
