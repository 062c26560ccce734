import inspect
from pathlib import Path

import pytest

from bert_core.errors import UserError
from bert_core.settings.options import EvaluationOptions, RunOptions, SweepOptions, resolve_settings, takes


def test_pythons_own_types_mean_what_the_command_lines_texts_mean():
    typed = resolve_settings("demo", ["train.betas=[0.8, 0.9]", "train.clip_norm=null", "train.output_dir=/out"])
    native = RunOptions(set={"train.betas": (0.8, 0.9), "train.clip_norm": None, "train.output_dir": Path("/out")})
    assert native.settings() == typed
    settings = RunOptions(corpus=Path("/a.txt"), task=[Path("/b.csv"), "rte"]).settings()
    assert (settings.corpus.sources, settings.evaluate.tasks) == (["/a.txt"], ["/b.csv", "rte"])


def test_the_empty_fields_of_a_form_are_not_given():
    options = RunOptions(recipe="", corpus="", task=[], set="", name="", steps=7)
    assert (options.given(), options.settings()) == ({"steps": 7}, resolve_settings("demo", steps=7))


def test_a_function_of_options_gets_a_parameter_for_each():
    @takes(SweepOptions)
    def echo(options):
        """Returns its options."""
        return options

    assert echo(sweep="steps=1,2", home="/h") == SweepOptions(sweep="steps=1,2", home="/h")
    assert list(inspect.signature(echo).parameters)[:3] == ["sweep", "recipe", "corpus"]
    assert "steps: Number of optimiser steps" in echo.__doc__
    with pytest.raises(TypeError, match="stepz"):
        echo(sweep="steps=1,2", stepz=1)


def test_an_evaluation_takes_any_model_and_leaves_the_other_settings_at_their_defaults():
    settings = EvaluationOptions("org/model", seeds=2, keep=True).settings()
    assert settings.model.init_from == "org/model"
    assert (settings.evaluate.seeds, settings.evaluate.epochs, settings.evaluate.keep_model) == (2, None, True)
    with pytest.raises(UserError, match="Name the model"):
        EvaluationOptions("").settings()


def test_a_runs_recorded_settings_take_the_recipes_place():
    earlier = resolve_settings("adapt", "train.seed=3", corpus="/a.txt", until="train")
    recorded = earlier.model_dump(mode="json")
    assert RunOptions().settings(recorded) == earlier.model_copy(update={"until": "backup"})
    longer = RunOptions(recipe="demo", steps=50).settings(recorded)
    assert (longer.recipe, longer.train.seed, longer.train.steps, longer.train.epochs) == ("adapt", 3, 50, None)


def test_an_extension_does_not_write_into_the_earlier_runs_folders():
    recorded = resolve_settings("demo", ["train.output_dir=/out", "train.tensorboard_dir=/curves"]).model_dump()
    train = RunOptions(set="train.output_dir=/longer").settings(recorded).train
    assert (train.output_dir, train.tensorboard_dir) == ("/longer", None)
