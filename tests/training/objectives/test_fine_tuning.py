"""Fine-tuning as a run's training stage."""

import shutil

import pytest
import torch
import transformers

from bert_core.storage.store import Spec, publish
from corpus.labelled.task import Example
from tests.support.prepared import train_job
from tests.support.training import changed, interrupt, metrics, on_workers, train, tuning_job, weights
from training.devices import fast_path
from training.engine.checkpoints import read_state
from training.export.huggingface import export_checkpoint
from training.model import encoder


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = train_job(
        tmp_path_factory.mktemp("job"), "train.steps=30", "train.checkpoint_every=30", "train.heldout_every=30"
    )
    train(job)
    return job


@pytest.mark.slow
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


@pytest.mark.slow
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
