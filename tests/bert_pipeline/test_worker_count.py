import json

import pytest

from bert_core.hardware.devices import Workers
from bert_core.settings.options import resolve_settings
from bert_pipeline.plan.worker_count import worth_starting
from training.jobs import Start

EIGHT = Workers(8, "cuda")


def gpus_for(recipe, *assignments, tokens=5_000_000, folder=None):
    settings = resolve_settings(recipe, assignments)
    data = [(tokens // phase.samples.length, tokens) for phase in settings.phases]
    return worth_starting(EIGHT, settings, Start(folder=folder), data).number


@pytest.mark.parametrize(("recipe", "gpus"), [("demo", 1), ("bert-tiny", 1), ("bert-base", 8), ("bert-large", 8)])
def test_a_short_run_takes_one_gpu_and_a_long_one_all(recipe, gpus):
    assert gpus_for(recipe) == gpus


def test_the_count_grows_with_the_text_and_the_model_that_is_adapted(tmp_path):
    sizes = {"num_hidden_layers": 22, "hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 1152}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "modernbert", "vocab_size": 50368, **sizes}))
    assert [gpus_for("adapt", tokens=count, folder=tmp_path) for count in (10**6, 15 * 10**6, 10**9)] == [1, 3, 8]


@pytest.mark.parametrize("setting", ["train.workers=8", "train.min_workers=2", "train.zero_stage=3"])
def test_what_the_user_asks_for_stands(setting):
    assert gpus_for("demo", setting) == 8
