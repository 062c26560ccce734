"""What other systems' jobs need of training: their logs, a pause, checkpoints on S3, and fine-tuning on workers."""

import json
import shutil

import pytest
import torch
import transformers

from bert_core import pause
from bert_core.errors import Paused
from bert_core.hardware import Workers
from bert_core.options import resolve_settings
from bert_core.store import Store
from corpus.evaluation.glue import read_glue
from tests.support import texts
from tests.support.prepared import train_job
from tests.support.training import CPU, changed, interrupt, metrics, on_workers, train, weights
from training.export import export_checkpoint
from training.jobs import FinetuneJob, Start
from training.task_training import train_on_task


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = train_job(tmp_path_factory.mktemp("job"), "train.steps=30", "train.checkpoint_every=15", "train.log=dllogger")
    train(job)
    return job


def logged(job):
    lines = (job.folder / "logs/dllogger.json").read_text().splitlines()
    assert all(line.startswith("DLLL {") for line in lines)
    return [json.loads(line[5:]) for line in lines]


def losses(job):
    return [(line["step"], line["data"].get("total_loss")) for line in logged(job) if line["type"] == "LOG"]


def test_a_dllogger_file_has_nvidias_keys_and_types(job):
    first = next(line for line in logged(job) if line["type"] == "LOG")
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
    pause.requested.set()
    try:
        with pytest.raises(Paused, match="step 10"):
            train(paused)
    finally:
        pause.requested.clear()
    assert train(paused)["resumed_from_step"] == 10
    assert metrics(paused)["heldout_loss"] == metrics(job)["heldout_loss"]


def test_with_the_store_on_s3_a_run_resumes_on_a_machine_that_has_nothing(job, s3, bucket):
    moved = changed(job, "moved", checkpoint_every=5, keep_checkpoints=1)
    moved = moved.model_copy(update={"store": Store(job.folder.parent, f"s3://{bucket}")})
    interrupt(moved, 23)
    shutil.rmtree(moved.checkpoints)
    assert train(moved)["resumed_from_step"] == 20
    assert losses(moved) == losses(job)
    kept = {found["Key"].split("/")[1] for found in s3.list_objects_v2(Bucket=bucket)["Contents"]}
    assert kept == {folder.name for folder in moved.checkpoints.iterdir()}
    assert "step-00000005" not in kept


def test_fine_tuning_resumes_and_gives_one_model_on_any_number_of_workers(job, tmp_path):
    model, task = job.folder / "model", read_glue("mrpc", texts.write_mrpc(tmp_path / "mrpc", train=97))
    overrides = ["train.precision=fp32", "train.batch_size=16", "train.learning_rate=3e-3", "train.epochs=15"]
    settings = resolve_settings("accelerate-mrpc", overrides, init_from=str(model))
    one, two = (
        FinetuneJob(
            settings=settings,
            workers=Workers(1),
            tokenizer=job.tokenizer,
            start=Start(folder=model),
            task=task,
            checkpoints=tmp_path / f"{name}.checkpoints",
            folder=tmp_path / name,
        )
        for name in ("one", "two")
    )
    train_on_task(one, CPU)
    on_workers(2, (two, 10), (two, None))  # each epoch's last batch has one row, for two ranks
    assert (metrics(two)["resumed_from_step"], metrics(two)["workers"]) == (7, 2)
    assert [row["train_loss"] for row in metrics(two)["curve"]] == pytest.approx(
        [row["train_loss"] for row in metrics(one)["curve"]], abs=1e-3
    )
    assert metrics(one)["tasks"]["mrpc"]["accuracy"] > 0.9
    export_checkpoint(max(one.checkpoints.glob("step-*")), tmp_path / "exported")
    exported = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "exported")
    assert torch.equal(exported.classifier.weight, weights(one)["classifier.weight"])
