"""A run exports its last model, unless an earlier one is better."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from bert_core.backup.during_training import LiveBackup
from bert_core.backup.restore import restore
from bert_core.errors import Paused
from bert_core.results.training import PretrainMetrics
from bert_core.storage.record import RunRecord
from bert_core.workspace import Workspace
from corpus.tokenizer.importing import import_tokenizer
from tests.support.prepared import flip_byte, tiny_settings, train_job
from tests.support.training import changed, interrupt, metrics, pausing, train, weights
from training.engine.best_model import model_to_export
from training.jobs import Start

MODERN = ["samples.objective=mlm", "model.architecture=modernbert"]
BY_HEART = [*MODERN, "train.steps=150", "train.learning_rate=1e-2", "samples.static_masks=true"]


@pytest.mark.parametrize(
    ("asked", "losses", "expected"),
    [
        (None, {"last": 5.05, "best": 5.0, "start": 9.0}, "last"),
        (None, {"last": 5.2, "best": 5.0, "start": 9.0}, "best"),
        (None, {"last": 5.2, "best": 5.1, "start": 5.0}, "start"),
        ("best", {"last": 5.001, "best": 5.001, "start": 5.0}, "start"),
        ("best", {"last": 5.0, "best": 5.0, "start": 9.0}, "last"),
        ("last", {"last": 9.0, "best": 5.0, "start": 4.0}, "last"),
    ],
)
def test_the_last_model_gives_way_to_a_clearly_better_one(asked, losses, expected):
    assert model_to_export(losses, tiny_settings().train.model_copy(update={"export": asked})) == expected


@pytest.fixture(scope="module")
def by_heart(tmp_path_factory):
    job = train_job(tmp_path_factory.mktemp("by-heart"), *BY_HEART, "train.keep_checkpoints=1", documents=6)
    train(job)
    return job


def test_by_default_the_best_checkpoint_is_exported_with_its_own_scores(by_heart):
    result = metrics(by_heart)
    best = min(result["curve"], key=lambda row: row["heldout_loss"])
    assert (result["exported"], result["exported_step"]) == ("best", best["step"])
    assert (result["heldout_loss"], result["heldout_accuracy"]) == (best["heldout_loss"], best["heldout_accuracy"])
    assert result["last_heldout_loss"] == result["curve"][-1]["heldout_loss"] > 1.02 * result["heldout_loss"]
    kept = load_file(by_heart.checkpoints / f"step-{best['step']:08}/model.safetensors")
    torch.testing.assert_close(weights(by_heart), kept, rtol=0, atol=0)


@pytest.mark.slow
def test_the_best_checkpoint_outlasts_pauses_and_pruning(by_heart):
    job = changed(by_heart, "paused")
    interrupt(job, 140)
    for _ in range(2):
        with pausing(), pytest.raises(Paused):
            train(job)
    assert train(job)["resumed_from_step"] == 137 > metrics(job)["exported_step"]
    torch.testing.assert_close(weights(job), weights(by_heart), rtol=0, atol=0)


def test_the_best_checkpoint_comes_back_from_a_backup(by_heart, tmp_path):
    here, there = Workspace(tmp_path / "here"), Workspace(tmp_path / "there")
    tokenizer = import_tokenizer(here.store, str(by_heart.tokenizer.path)).manifest.key
    record = RunRecord(name="run", request="", settings={}, pins={}, outputs={"tokenizer": tokenizer}, training="key")
    shutil.copytree(by_heart.checkpoints, here.store.checkpoints("key"))
    LiveBackup(here, record, str(tmp_path / "backup"), keep=1).send_newest()
    there.home.mkdir()
    restore(there, str(tmp_path / "backup"))

    job = changed(by_heart, "restored").model_copy(update={"checkpoints": there.store.checkpoints("key")})
    assert train(job)["resumed_from_step"] == 150 > metrics(job)["exported_step"]
    torch.testing.assert_close(weights(job), weights(by_heart), rtol=0, atol=0)


def test_a_damaged_best_checkpoint_gives_way_to_the_next_best_model(by_heart, notices):
    job = changed(by_heart, "damaged")
    shutil.copytree(by_heart.checkpoints, job.checkpoints)
    flip_byte(job.checkpoints / f"step-{metrics(by_heart)['best_step']:08}/model.safetensors")
    result = train(job)
    assert result["heldout_loss"] == min(result["last_heldout_loss"], result["start_heldout_loss"])
    assert any("It was the best checkpoint" in notice for notice in notices)


@pytest.mark.parametrize("phases", [[], ["phase2.length=64", "phase2.steps=2"]])
def test_a_model_that_training_makes_worse_is_exported_as_it_started(tmp_path, phases):
    train(good := train_job(tmp_path / "good", *MODERN, "train.steps=40", documents=40))
    ruinous = ["train.steps=2", "train.learning_rate=0.1", "train.warmup=0", "train.export=best"]
    job = train_job(tmp_path / "ruined", *MODERN, *ruinous, *phases, documents=40)
    job = job.model_copy(update={"start": Start(folder=good.folder / "model")})
    result = train(job)
    assert (result["exported"], result["exported_step"]) == ("start", 0)
    assert result["heldout_loss"] == result["start_heldout_loss"] < result["best_heldout_loss"]
    assert (result["heldout_loss"] == result["curve"][0]["heldout_loss"]) == (not phases)
    torch.testing.assert_close(weights(job), weights(good), rtol=0, atol=0)


def test_an_adapted_bert_is_averaged_with_its_start_and_keeps_its_pooler(tmp_path):
    train(first := train_job(tmp_path / "first", "train.steps=2", documents=40))
    settings = ["samples.objective=mlm", "train.steps=20", "train.start_share=0.25", "train.export=last"]
    job = train_job(tmp_path / "adapted", *settings, documents=40)
    result = train(job := job.model_copy(update={"start": Start(folder=first.folder / "model")}))
    start, exported = weights(first), weights(job)
    for name, trained in load_file(job.checkpoints / "step-00000020/model.safetensors").items():
        torch.testing.assert_close(exported[name], 0.25 * start[name] + 0.75 * trained)
    assert torch.equal(exported["bert.pooler.dense.weight"], start["bert.pooler.dense.weight"])
    assert result["last_heldout_loss"] < result["heldout_loss"] < result["start_heldout_loss"]
    assert "an average of the starting model (25%)" in PretrainMetrics(**result).export_note


def test_the_embeddings_of_a_new_vocabulary_are_left_out_of_the_average(tmp_path):
    train(first := train_job(tmp_path / "first", "train.steps=2", documents=40))
    settings = ["samples.objective=mlm", "train.steps=20", "train.start_share=0.25", "train.export=last"]
    job = train_job(tmp_path / "adapted", *settings, documents=40)
    start = Start(folder=first.folder / "model", replaced_tokenizer=first.tokenizer)
    train(job := job.model_copy(update={"start": start}))
    exported, trained = weights(job), load_file(job.checkpoints / "step-00000020/model.safetensors")
    unchanged = {name for name in trained if torch.equal(exported[name], trained[name])}
    assert unchanged == {"bert.embeddings.word_embeddings.weight", "cls.predictions.bias"}
