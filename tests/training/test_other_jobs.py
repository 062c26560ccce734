"""What other systems' jobs need of training: their logs, a pause, checkpoints on S3, and fine-tuning on workers."""

import json
import shutil

import pytest
import torch
import transformers

from bert_core.errors import Paused
from bert_core.hardware.devices import Workers
from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Spec, Store, publish
from corpus.labelled.glue import read_glue
from corpus.labelled.task import Example
from tests.support import texts
from tests.support.prepared import train_job
from tests.support.training import changed, interrupt, metrics, on_workers, pausing, train, weights
from training.devices import fast_path
from training.engine.checkpoints import read_state
from training.export.huggingface import export_checkpoint
from training.jobs import FinetuneJob, Start
from training.model import encoder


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
    assert kept == {folder.name for folder in moved.checkpoints.iterdir()}
    assert "step-00000005" not in kept


def tuning_job(job, folder, *overrides, rows=97):
    model, task = job.folder / "model", read_glue("mrpc", texts.write_mrpc(folder / "mrpc", train=rows))
    overrides = ["train.precision=fp32", "train.batch_size=16", "train.learning_rate=3e-3", *overrides]
    return FinetuneJob(
        settings=resolve_settings("accelerate-mrpc", overrides, init_from=str(model)),
        workers=Workers(1),
        tokenizer=job.tokenizer,
        start=Start(folder=model),
        task=task,
        checkpoints=folder / "one.checkpoints",
        folder=folder / "one",
    )


def test_fine_tuning_pauses_resumes_and_gives_one_model_on_any_number_of_workers(job, tmp_path):
    train(one := tuning_job(job, tmp_path, "train.epochs=15"))
    two = changed(one, "two")
    on_workers(2, (two, 10), (two, "pause"), (two, None))  # each epoch's last batch has one row, for two ranks
    assert (metrics(two)["resumed_from_step"], metrics(two)["workers"]) == (8, 2)
    assert [row["train_loss"] for row in metrics(two)["curve"]] == pytest.approx(
        [row["train_loss"] for row in metrics(one)["curve"]], abs=1e-3
    )
    assert metrics(one)["tasks"]["mrpc"]["accuracy"] > 0.9
    export_checkpoint(max(one.checkpoints.glob("step-*")), tmp_path / "exported")
    exported = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "exported")
    assert torch.equal(exported.classifier.weight, weights(one)["classifier.weight"])


@pytest.mark.parametrize("architecture", [["model.attention_dropout=1e-9"], ["model.architecture=modernbert"]])
def test_fine_tuning_compiles_once_and_recomputes_if_asked_with_the_same_losses(tmp_path, monkeypatch, architecture):
    train(job := train_job(tmp_path, "train.steps=1", "samples.objective=mlm", *architecture, documents=20))
    plain = tuning_job(job, tmp_path, "train.epochs=2", rows=40)
    graphs, recomputed, checkpoint = [], [], encoder.checkpoint
    monkeypatch.setattr(fast_path, "COMPILER", lambda graph, inputs: graphs.append(graph) or graph)
    monkeypatch.setattr(encoder, "checkpoint", lambda *a, **options: recomputed.append(1) or checkpoint(*a, **options))
    expected = train(plain)
    assert not graphs + recomputed

    torch.compiler.reset()
    result = train(changed(plain, "fast", compile=True, activation_checkpointing=True))
    assert (result["compiled"], expected["compiled"]) == (True, False)
    assert len(recomputed) >= 2 * result["steps"]
    assert 0 < len(graphs) <= 5  # the embeddings, and both halves of both layers
    assert result["curve"] == [pytest.approx(row, abs=1e-4) for row in expected["curve"]]


def without_row_length(checkpoint):
    """Rewrites it as checkpoints were before they recorded that."""
    old = checkpoint.rename(checkpoint.with_name("old"))

    def build(folder):
        shutil.copytree(old, folder, dirs_exist_ok=True)
        (folder / "state.json").write_text(read_state(old).model_dump_json(exclude={"row_length", "loss_sum"}))
        return {}

    publish(checkpoint, Spec("checkpoint", 1), build)
    shutil.rmtree(old)


@pytest.mark.parametrize(("words", "stop", "resumed"), [(100, None, 4), (200, 3, 2), (200, None, 0)])
def test_fine_tuning_is_repeated_only_if_it_had_finished_on_cut_rows(job, tmp_path, words, stop, resumed):
    tuning = tuning_job(job, tmp_path, "train.epochs=2", rows=20)
    tuning.task.train[0] = Example("the " * words, "the", 0)
    if stop:
        interrupt(tuning, stop)
    else:
        train(tuning)
    for checkpoint in list(tuning.checkpoints.glob("step-*")):
        without_row_length(checkpoint)
    assert train(tuning)["resumed_from_step"] == resumed


def test_a_fine_tuned_model_and_its_checkpoints_have_the_length_that_rows_were_cut_at(job, tmp_path):
    tuning = tuning_job(job, tmp_path, "train.epochs=1", "evaluate.length=8", rows=20)
    scores = train(tuning)["tasks"]["mrpc"]
    assert (scores["length"], scores["cut_rows"]) == (8, scores["rows"])
    export_checkpoint(max(tuning.checkpoints.glob("step-*")), tmp_path / "exported")
    for folder in (tuning.folder / "model", tmp_path / "exported"):
        assert transformers.AutoTokenizer.from_pretrained(folder).model_max_length == 8
