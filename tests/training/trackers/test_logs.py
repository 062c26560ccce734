"""A run's log holds each step once, through interruptions, pauses and moves to another machine."""

import shutil

import pytest

from bert_core.errors import Paused
from bert_core.storage.store import Store
from tests.support.prepared import train_job
from tests.support.training import changed, interrupt, logged_lines, logged_steps, metrics, pausing, train


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = train_job(tmp_path_factory.mktemp("job"), "train.steps=30", "train.checkpoint_every=15", "train.log=dllogger")
    train(job)
    return job


def losses(job):
    return [(step, data.get("total_loss")) for step, data in logged_steps(job)]


def test_a_dllogger_file_has_nvidias_keys_and_types(job):
    first = next(line for line in logged_lines(job) if line["type"] == "LOG")
    types = {"timestamp": str, "datetime": str, "elapsedtime": str, "type": str, "step": int, "data": dict}
    assert {key: type(value) for key, value in first.items()} == types
    data = first["data"]
    assert list(data) == ["throughput_train", "mlm_loss", "nsp_loss", "avg_loss_step", "total_loss", "learning_rate"]
    assert (data["total_loss"], data["learning_rate"]) == (data["mlm_loss"] + data["nsp_loss"], "0.001")
    assert data["nsp_loss"] == pytest.approx(0.693, abs=0.02)


def test_a_resumed_run_logs_each_step_once(job):
    broken = changed(job, "broken")
    interrupt(broken, 25)
    assert train(broken)["resumed_from_step"] == 15
    assert losses(broken) == losses(job)
    train(broken)
    assert losses(broken) == losses(job)


def test_a_pause_saves_the_step_that_it_stops_at(job):
    paused = changed(job, "paused", heldout_every=15)
    interrupt(paused, 17)
    with pausing(), pytest.raises(Paused, match="step 16"):
        train(paused)
    assert train(paused)["resumed_from_step"] == 16
    assert metrics(paused)["heldout_loss"] == metrics(job)["heldout_loss"]


def test_with_the_store_on_s3_a_run_resumes_on_a_machine_that_has_nothing(job, s3, bucket):
    moved = changed(job, "moved", checkpoint_every=5, keep_checkpoints=1)
    moved = moved.model_copy(update={"store": Store(job.folder.parent, f"s3://{bucket}")})
    interrupt(moved, 23)
    shutil.rmtree(moved.checkpoints)
    assert train(moved)["resumed_from_step"] == 20
    assert losses(moved) == losses(job)
    kept = {found["Key"].split("/")[1] for found in s3.list_objects_v2(Bucket=bucket)["Contents"]}
    assert kept - {"unfinished.json"} == {folder.name for folder in moved.checkpoints.iterdir()}
    assert "step-00000005" not in kept
