"""Any number of workers and any sharding give one worker's losses. Real processes, started once for all cases."""

import json

import pytest
import torch

from tests.support.prepared import train_job
from tests.support.training import changed, interrupt, metrics, on_workers, train, weights

pytestmark = pytest.mark.slow

# With that epsilon Adam is no longer blind to the gradients' scale.
SENSITIVE = ["train.epsilon=1", "train.learning_rate=0.3", "train.clip_norm=100"]
SHORT = ["train.steps=12", "train.checkpoint_every=4", "train.heldout_every=4", "train.batch_size=7"]
SHORT += ["train.export=last"]  # an earlier model, or the start, would be the same under any launch
MODERN = ["samples.objective=mlm", "model.architecture=modernbert"]
SPLIT = {"micro_batch_tokens": 40}
CASES = {
    "ddp": ([], {}),
    "ddp-fewer-rows-than-workers": (["train.batch_size=2"], {}),
    "zero-1": (["train.clip_norm=0.1", "train.learning_rate=1"], {"zero_stage": 1}),
    "zero-2-fewer-rows-than-workers": (["train.batch_size=1"], {"zero_stage": 2}),
    "zero-3-lamb": (["train.optimizer=lamb", "train.learning_rate=0.02"], {"zero_stage": 3}),
    "zero-3-muon-modernbert": (
        ["train.optimizer=muon", "train.learning_rate=0.01", *MODERN],
        {"zero_stage": 3, "activation_checkpointing": True},
    ),
}
NARROW = ["model.architecture=megatron-bert", "model.layers=48", "model.hidden_size=50", "model.heads=25"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each case goes from one worker to two, then to three, then back to one."""
    root, runs = tmp_path_factory.mktemp("workers"), {}
    for name, (settings, spread) in CASES.items():
        alone = train_job(root / name, *SENSITIVE, *SHORT, *settings, "train.steps=16", documents=40)
        runs[name] = alone, changed(alone, "spread", **SPLIT, **spread)
        train(alone)
        interrupt(runs[name][1], 5)
    handed_on = [job for _, job in runs.values()]

    narrow = train_job(root / "narrow", *SENSITIVE, *SHORT, *NARROW, "train.steps=4", documents=20)
    runs["narrow"] = narrow, changed(narrow, "sharded", zero_stage=3)
    plain = runs["ddp"][0]
    half = changed(plain, "half", precision="fp16", learning_rate=0.1, steps=4)
    runs["half"] = half, changed(half, "half-sharded", zero_stage=2)
    modern = train_job(root / "modern", *SENSITIVE, *SHORT, *MODERN, "model.layers=3", "train.steps=4", documents=40)
    runs["compiled"] = modern, changed(modern, "compiled", compile=True, zero_stage=3, **SPLIT)
    for stage in (0, 1):
        whole = changed(plain, f"whole-{stage}", steps=2, zero_stage=stage)
        runs[f"calls-{stage}"] = whole, changed(whole, f"split-{stage}", **SPLIT)

    on_workers(
        2,
        *((job, 9) for job in handed_on),
        *((job, None) for job in (*runs["narrow"], *runs["half"], *runs["compiled"])),
        *((job, "count") for job in (*runs["calls-0"], *runs["calls-1"])),
    )
    on_workers(3, *((job, 13) for job in handed_on))
    for job in handed_on:
        train(job)
    return runs


def assert_same_run(job, expected, tolerance=1e-4):
    assert metrics(job)["curve"] == [pytest.approx(row, abs=tolerance) for row in metrics(expected)["curve"]]
    torch.testing.assert_close(weights(job), weights(expected), rtol=0, atol=tolerance)
    first, *_, last = metrics(job)["curve"]
    assert abs(first["heldout_loss"] - last["heldout_loss"]) > 20 * tolerance


@pytest.mark.parametrize("case", CASES)
def test_one_two_and_three_workers_take_over_from_each_other_with_the_same_losses(runs, case):
    alone, handed_on = runs[case]
    assert metrics(handed_on)["resumed_from_step"] == 12
    assert_same_run(handed_on, alone)


def test_a_narrow_model_of_the_largest_shape_trains_fully_sharded_with_ddps_losses(runs):
    assert [metrics(job)["workers"] for job in runs["narrow"]] == [2, 2]
    assert_same_run(*runs["narrow"])


def test_compiled_code_tells_sharded_layers_apart(runs):
    """ModernBERT's first layer has no norm before its attention, and must not share the others' code."""
    assert_same_run(*runs["compiled"])


def test_loss_scaling_works_on_shards(runs):
    assert_same_run(*runs["half"], tolerance=1e-3)


@pytest.mark.parametrize(("stage", "reduction"), [(0, "allreduce"), (1, "reduce_scatter")])
def test_accumulating_adds_no_reduction(runs, stage, reduction):
    calls = [json.loads((job.folder / "calls-0.json").read_text()) for job in runs[f"calls-{stage}"]]
    whole, split = (sum(count for name, count in each.items() if reduction in name) for each in calls)
    assert whole == split > 0
