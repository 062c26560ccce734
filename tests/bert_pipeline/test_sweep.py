import pytest

from bert_core.errors import UserError
from bert_core.settings.options import SweepOptions
from bert_pipeline.plan.sweep import combinations_of


@pytest.mark.parametrize(
    "sweep",
    [["steps=1, 2", "train.betas=[0.5, 0.6],[0.7, 0.8]"], {"steps": [1, 2], "train.betas": [[0.5, 0.6], (0.7, 0.8)]}],
)
def test_a_sweep_gives_a_named_run_for_each_combination(sweep):
    combinations = combinations_of(SweepOptions(sweep=sweep, name="try", set="train.seed=5"))
    assert combinations[1].values == {"train.steps": "1", "train.betas": "[0.7, 0.8]"}
    names = [each.options.name for each in combinations]
    assert ([name[:6] for name in names], len(set(names))) == (["try_1_", "try_1_", "try_2_", "try_2_"], 4)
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
        ({"sweep": "workers=1,2"}, "train.workers=1 and with train.workers=2 would be one and the same"),
        ({"sweep": "train.learning_rate=1e-3,0.001"}, "one and the same"),
        ({"sweep": "steps=1,2", "nightly": "retrain"}, "Leave out --nightly"),
        ({"sweep": "corpus=https://a.org/x,https://me:hunter2@a.org/y"}, "^(?!.*hunter2).*credentials"),
        ({"sweep": {"corpus": ["a", "https://me:hunter2@a.org/y"]}}, "^(?!.*hunter2).*credentials"),
    ],
)
def test_a_bad_sweep_is_refused_whole(options, message):
    with pytest.raises(UserError, match=message):
        combinations_of(SweepOptions(**options))


def test_a_run_keeps_its_name_when_the_sweep_gains_a_value():
    def names(values):
        sweep = SweepOptions(sweep=f"train.learning_rate={values}", name="rate")
        return [each.options.name for each in combinations_of(sweep)]

    assert names("5e-5,1e-4,3e-4") == ["rate_5e-5", *names("1e-4,3e-4")]


def test_each_run_writes_into_folders_of_its_own():
    sweep = SweepOptions(sweep="steps=1,2", set=["train.output_dir=/out", "train.tensorboard_dir=/curves"])
    trains = [each.options.settings().train for each in combinations_of(sweep)]
    assert [(each.output_dir, each.tensorboard_dir) for each in trains] == [
        ("/out/1", "/curves/1"),
        ("/out/2", "/curves/2"),
    ]


def test_files_can_be_swept_although_no_key_holds_their_paths():
    assert len(combinations_of(SweepOptions(sweep="corpus=/a.txt,/b.txt"))) == 2
