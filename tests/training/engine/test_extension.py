"""A finished run is trained on for more steps."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bert_core.errors import Paused, UserError
from bert_core.storage.store import Store
from tests.support.prepared import digests, flip_byte, tiny_settings, train_job
from tests.support.training import changed, interrupt, logged_steps, metrics, on_workers, pausing, train, tuning_job
from training.engine.checkpoints import read_state
from training.engine.extension import plan_extension
from training.jobs import Start, deciding_settings

SHORT = ["train.steps=10", "train.checkpoint_every=2", "train.heldout_every=2", "train.log=dllogger"]


def extended(job, name, steps):
    result = metrics(job)
    settings, extension = plan_extension(
        job.settings,
        phase_steps=[phase["steps"] for phase in result.get("phases", [result])],
        checkpoints_key=job.checkpoints.stem,
        kept_steps=[read_state(folder).step for folder in job.checkpoints.glob("step-*")],
        steps=steps,
    )
    return changed(job, name).model_copy(update={"settings": settings, "extension": extension})


def assert_same_last_checkpoint(*jobs):
    for name in ("model.safetensors", "optimizer.safetensors"):
        tensors = (load_file(max(job.checkpoints.glob("step-*")) / name) for job in jobs)
        torch.testing.assert_close(*tensors, rtol=0, atol=0)


def rates(job):
    return {step: float(data["learning_rate"]) for step, data in logged_steps(job) if step}


def plan(*overrides, kept, steps=2000, phase_steps=(1000,)):
    settings = tiny_settings(*overrides)
    return plan_extension(settings, phase_steps=phase_steps, checkpoints_key="key", kept_steps=kept, steps=steps)


@pytest.mark.parametrize(
    ("constant", "kept", "step", "rewarmup_steps"),
    [
        (0.7, [700, 800, 900, 1000], 800, 0),
        (0.75, [800, 900, 1000], 800, 0),
        (0.9, [900, 1000], 1000, 0),
        (0.7, [900, 1000], 1000, 50),
        (0.7, [200, 900, 1000], 1000, 50),
        (0, [100, 900, 1000], 1000, 50),
    ],
)
def test_a_run_goes_on_from_just_before_its_decay_or_else_from_its_end(constant, kept, step, rewarmup_steps):
    _, extension = plan("train.warmup=0.1", f"train.constant={constant}", kept=kept)
    assert (extension.step, extension.rewarmup_steps) == (step, rewarmup_steps)


def test_only_the_last_phase_grows_however_its_length_was_given():
    settings, _ = plan("train.steps=600", "phase2.epochs=3", kept=[1000], phase_steps=[600, 400])
    assert [phase.train.in_steps(10**6, 10**8).steps for phase in settings.phases] == [600, 1400]


@pytest.mark.parametrize(("kept", "steps", "message"), [([1000], 1000, "1,000 steps already"), ([], 1001, "are gone")])
def test_a_run_that_cannot_be_extended_is_refused(kept, steps, message):
    with pytest.raises(UserError, match=message):
        plan(kept=kept, steps=steps)


def test_the_key_tells_apart_a_plain_run_and_extensions_from_different_steps():
    (settings, late), (_, early) = plan(kept=[1000]), plan(kept=[900])
    assert len({json.dumps(deciding_settings(settings, Start(), each)) for each in (None, late, early)}) == 3


def test_going_on_from_before_the_decay_gives_the_model_of_the_longer_run(tmp_path):
    schedule = ["train.warmup=0", "train.constant=0.8", "model.dropout=0.1"]
    train(short := train_job(tmp_path, *SHORT, *schedule, documents=20))
    expected, result = (
        train(straight := changed(short, "straight", steps=20)),
        train(long := extended(short, "long", 20)),
    )

    assert (result["resumed_from_step"], result["steps"]) == (8, 20)
    assert (result["curve"], result["tokens"]) == (expected["curve"], expected["tokens"])
    assert rates(long) == rates(straight)
    assert_same_last_checkpoint(long, straight)
    points = EventAccumulator(str(long.folder / "tensorboard")).Reload().Scalars("heldout/loss")
    assert [point.value for point in points] == pytest.approx([row["heldout_loss"] for row in expected["curve"]])


@pytest.fixture(scope="module")
def decayed(tmp_path_factory):
    job = train_job(tmp_path_factory.mktemp("decayed"), *SHORT, "train.steps=4", "phase2.steps=6", documents=20)
    train(job)
    return job


def test_a_decayed_run_warms_up_again_and_can_be_paused_and_extended_again(decayed):
    before = digests(decayed.checkpoints), digests(decayed.folder)
    result = train(long := changed(extended(decayed, "long", 54), checkpoint_every=25, heldout_every=25))
    assert (result["resumed_from_step"], [phase["steps"] for phase in result["phases"]]) == (10, [4, 50])
    assert result["curve"][:6] == metrics(decayed)["curve"]
    line = {step: decayed.settings.train.learning_rate * (55 - step) / 45 for step in range(11, 55)}
    assert [rates(long)[step] / line[step] for step in (11, 12, 13, 54)] == pytest.approx([1 / 3, 2 / 3, 1, 1])

    paused = changed(long, "paused")
    with pausing(), pytest.raises(Paused, match="step 11"):
        train(paused)
    interrupt(paused, 31)
    assert train(paused)["resumed_from_step"] == 29
    assert_same_last_checkpoint(paused, long)
    assert (digests(decayed.checkpoints), digests(decayed.folder)) == before

    again = train(extended(long, "again", 56))
    assert (again["resumed_from_step"], again["steps"], again["curve"][:-1]) == (54, 56, result["curve"])


def test_an_extension_with_other_settings_is_refused(decayed):
    with pytest.raises(UserError, match=r"only be longer, but train\.batch_size was 16 and is 8"):
        train(changed(extended(decayed, "other", 12), batch_size=8))


def test_a_damaged_checkpoint_is_reported_and_left_as_it_is(decayed):
    copy = changed(decayed, "damaged")
    shutil.copytree(decayed.checkpoints, copy.checkpoints)
    shutil.copy(decayed.folder / "metrics.json", copy.folder)
    flip_byte(copy.checkpoints / "step-00000010/model.safetensors")
    before = digests(copy.checkpoints)
    with pytest.raises(UserError, match="step-00000010 is damaged"):
        train(extended(copy, "from-damaged", 12))
    assert digests(copy.checkpoints) == before


def test_with_the_store_on_s3_a_run_is_extended_on_a_machine_that_has_nothing(decayed, s3, bucket):
    short = changed(decayed, "on-s3", checkpoint_every=6)
    train(short := short.model_copy(update={"store": Store(decayed.folder.parent, f"s3://{bucket}")}))
    long, before = extended(short, "long-on-s3", 12), s3.list_objects_v2(Bucket=bucket, Prefix="on-s3")["Contents"]
    shutil.rmtree(short.checkpoints)
    assert train(long)["resumed_from_step"] == 10
    assert list(rates(long)) == list(range(1, 13))
    assert s3.list_objects_v2(Bucket=bucket, Prefix="on-s3")["Contents"] == before


def test_a_fine_tuning_run_is_extended_too(decayed, tmp_path):
    first = train(short := tuning_job(decayed, tmp_path, "train.epochs=2", rows=32))
    result = train(extended(short, "long", 6))
    assert (result["resumed_from_step"], result["epochs"], result["curve"][:2]) == (4, 3, first["curve"])


def test_a_fine_tuning_run_is_not_extended_on_a_task_whose_file_has_changed(decayed, tmp_path):
    train(short := tuning_job(decayed, tmp_path, "train.epochs=1", rows=32))
    other = short.task.model_copy(update={"labels": short.task.labels[::-1]})
    with pytest.raises(UserError, match="only be longer, but the task was"):
        train(extended(short, "long", 6).model_copy(update={"task": other}))


@pytest.mark.slow
def test_two_workers_extend_a_run_with_phases_as_one_worker_does(decayed):
    expected = train(alone := extended(decayed, "alone", 16))
    copies, shards = changed(alone, "copies"), changed(alone, "shards", zero_stage=3)
    on_workers(2, (copies, None), (shards, "pause"), (shards, None))
    for job, resumed in ((copies, 10), (shards, 11)):
        result = metrics(job)
        assert (result["workers"], result["resumed_from_step"], result["phases"]) == (2, resumed, expected["phases"])
        assert rates(job) == rates(alone)
        assert result["last_heldout_loss"] == pytest.approx(expected["last_heldout_loss"], abs=1e-4)
        last = (load_file(each.checkpoints / "step-00000016/model.safetensors") for each in (job, alone))
        torch.testing.assert_close(*last, rtol=0, atol=1e-4)
