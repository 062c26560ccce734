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
    assert (settings.evaluate.seeds, settings.evaluate.epochs, settings.evaluate.keep_model) == (2, 3, True)
    with pytest.raises(UserError, match="Name the model"):
        EvaluationOptions("").settings()


def test_a_runs_recorded_settings_take_the_recipes_place():
    earlier = resolve_settings("adapt", "train.seed=3", corpus="/a.txt", until="train")
    recorded = earlier.model_dump(mode="json")
    assert RunOptions().settings(recorded) == earlier.model_copy(update={"until": "backup"})
    longer = RunOptions(recipe="demo", steps=50).settings(recorded)
    assert (longer.recipe, longer.train.seed, longer.train.steps, longer.train.epochs) == ("adapt", 3, 50, None)


@pytest.mark.parametrize(
    "sweep",
    [["steps=1, 2", "train.betas=[0.5, 0.6],[0.7, 0.8]"], {"steps": [1, 2], "train.betas": [[0.5, 0.6], (0.7, 0.8)]}],
)
def test_a_sweep_gives_a_named_run_for_each_combination(sweep):
    combinations = SweepOptions(sweep=sweep, name="try", set="train.seed=5").combinations()
    assert combinations[1].values == {"train.steps": "1", "train.betas": "[0.7, 0.8]"}
    assert [each.options.name for each in combinations] == ["try-1", "try-2", "try-3", "try-4"]
    trains = [each.options.settings().train for each in combinations]
    assert [(train.steps, train.betas[0], train.seed) for train in trains] == [
        (steps, beta, 5) for steps in (1, 2) for beta in (0.5, 0.7)
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": "train.steps=1,0"}, r"With train\.steps=0: .*greater than 0"),
        ({"sweep": "train.lr=1,2"}, r"nearest is 'train\.learning_rate'"),
        ({"sweep": "steps"}, "no '='"),
        ({"sweep": ""}, "needs a setting"),
        ({"sweep": "steps=1,,2"}, "an empty or a repeated value"),
        ({"sweep": "steps=1,1"}, "an empty or a repeated value"),
        ({"sweep": ["steps=1,2", "train.steps=3"]}, "another option also gives"),
        ({"sweep": "train.steps=1,2", "steps": 3}, "another option also gives"),
        (
            {"sweep": {"steps": list(range(1, 14)), "train.seed": list(range(5))}},
            "65 combinations, and the limit is 64",
        ),
        ({"sweep": "steps=1,2", "nightly": "retrain"}, "Leave out --nightly"),
        ({"sweep": "corpus=https://a.org/x,https://me:hunter2@a.org/y"}, "^(?!.*hunter2).*credentials"),
        ({"sweep": {"corpus": ["a", "https://me:hunter2@a.org/y"]}}, "^(?!.*hunter2).*credentials"),
    ],
)
def test_a_bad_sweep_is_refused_whole(options, message):
    with pytest.raises(UserError, match=message):
        SweepOptions(**options).combinations()
