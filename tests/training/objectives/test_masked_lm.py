import json
import shutil
import threading

import pytest
import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bert_core.errors import UserError, explained, no_room
from tests.support.commands import run
from tests.support.prepared import flip_byte, train_job
from tests.support.training import after_each_step, changed, interrupt, train, weights
from training.engine import checkpoints
from training.engine.checkpoints import read_state

MODERN = ["samples.objective=mlm", "model.architecture=modernbert"]
DROPOUT = ["model.dropout=0.1", "model.attention_dropout=0.1"]


def assert_same_end(resumed, unbroken):
    """The last checkpoints are compared too, since an earlier model may be the one that is exported."""
    last = (load_file(max(job.checkpoints.glob("step-*")) / "model.safetensors") for job in (resumed, unbroken))
    torch.testing.assert_close(*last, rtol=0, atol=0)
    torch.testing.assert_close(weights(resumed), weights(unbroken), rtol=0, atol=0)


@pytest.mark.parametrize("architecture", [[], pytest.param(MODERN, marks=pytest.mark.slow)])
def test_training_beats_word_frequency_and_leaves_its_books(tmp_path, architecture):
    job = train_job(tmp_path, *architecture, "train.steps=400", "train.learning_rate=5e-3", "train.mask_rate=0.25")
    metrics = train(job)
    assert metrics["heldout_loss"] < metrics["unigram_loss"] - 0.3
    assert [row["step"] for row in metrics["curve"]] == list(range(0, 401, 40))
    assert len(metrics["filled_in"]) == 4
    assert [path.name for path in sorted(job.checkpoints.glob("step-*"))] == ["step-00000360", "step-00000400"]
    curves = EventAccumulator(str(job.folder / "tensorboard")).Reload()
    assert curves.Scalars("heldout/loss")[-1].value == pytest.approx(metrics["heldout_loss"])
    for name in ("loss", "tokens_per_second", "sequences_per_second", "data_wait_share", "peak_memory_bytes"):
        assert len(curves.Scalars(f"train/{name}")) == 40
    assert metrics["tokens_per_second"] / metrics["sequences_per_second"] == pytest.approx(metrics["tokens"] / 6400)
    assert 0 < metrics["data_wait_share"] < 1
    assert metrics["flops_utilisation"] is None


@pytest.mark.parametrize("optimizer", ["adamw", "lamb", pytest.param("muon", marks=pytest.mark.slow)])
def test_a_resumed_run_ends_on_the_same_weights_with_dropout_on(tmp_path, notices, optimizer):
    settings = ["train.steps=60", "train.checkpoint_every=12", *DROPOUT]
    settings.append(f"train.optimizer={optimizer}")
    unbroken, broken = (train_job(tmp_path / name, *settings, documents=40) for name in ("a", "b"))
    expected = train(unbroken)
    interrupt(broken, 40)
    flip_byte(broken.checkpoints / "step-00000036/optimizer.safetensors")
    resumed = train(broken)

    assert any("Falling back" in notice for notice in notices)
    assert expected["epochs"] > 3
    assert (resumed["resumed_from_step"], resumed["curve"]) == (24, expected["curve"])
    assert_same_end(broken, unbroken)
    assert train(broken)["resumed_from_step"] == 60


def test_a_run_resumes_at_an_epochs_end_between_phases_and_inside_the_second(tmp_path):
    second = ["phase2.length=64", "phase2.batch_size=4", "phase2.steps=6", "phase2.learning_rate=1e-3"]
    job = train_job(tmp_path, *DROPOUT, *second, "train.epochs=2", "train.checkpoint_every=3", documents=20)
    rows = job.data[0].rows
    unbroken = changed(job, batch_size=rows, checkpoint_every=1)
    broken, expected = changed(unbroken, "broken"), train(unbroken)
    for step in (2, 3, 6):
        interrupt(broken, step)
    resumed = train(broken)

    assert_same_end(broken, unbroken)
    assert (resumed["resumed_from_step"], resumed["curve"]) == (5, expected["curve"])
    assert resumed["phases"] == [{"steps": 2, "epochs": 2}, {"steps": 6, "epochs": 24 / job.data[1].rows}]
    state = read_state(broken.checkpoints / "step-00000008")
    assert (state.phase, state.samples) == (1, 2 * rows + 24)
    assert state.tokens - 2 * job.data[0].tokens > 24 * 32


def test_a_phase_on_the_same_samples_reads_on(tmp_path):
    steady = ["train.warmup=0", "train.constant=1", "train.export=last"]
    whole = train_job(tmp_path / "a", "train.steps=8", *steady, documents=20)
    halves = train_job(tmp_path / "b", "train.steps=4", "phase2.steps=4", *steady, documents=20)
    train(whole), train(halves)
    assert_same_end(halves, whole)


@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp8"])
def test_short_precisions_follow_fp32_and_resume_exactly(tmp_path, precision, monkeypatch):
    if precision == "fp8":
        pytest.importorskip("torchao")
    # A scale this high overflows, so the first steps are skipped and the scaler has a state worth restoring.
    monkeypatch.setattr("training.optim.loss_scale.LOWEST_FIRST_SCALE", 2.0**21)
    exact = train_job(tmp_path, "train.steps=24", "train.checkpoint_every=12", "train.heldout_every=12")
    unbroken, broken = (changed(exact, name, precision=precision) for name in ("a", "b"))
    expected, result = train(exact), train(unbroken)
    interrupt(broken, 14)
    train(broken)

    assert_same_end(broken, unbroken)
    assert result["precision"] == precision
    assert result["heldout_loss"] != expected["heldout_loss"] == pytest.approx(result["heldout_loss"], abs=0.2)
    assert result["heldout_loss"] < result["curve"][0]["heldout_loss"] - 0.3
    scales = read_state(broken.checkpoints / "step-00000012").scaler
    assert scales["scale"] < 2**21 if precision == "fp16" else not scales


def test_a_precision_that_the_device_lacks_is_refused(tmp_path):
    with pytest.raises(UserError, match="cpu device has no tf32"):
        train(train_job(tmp_path, "train.precision=tf32", documents=20))


def test_a_checkpoint_of_other_settings_or_data_is_refused_by_name_and_kept(tmp_path):
    job = train_job(tmp_path / "a", "train.steps=2", documents=20)
    train(job)
    with pytest.raises(UserError, match=r"another run: train.learning_rate was 0.003 and is 0.1\. Move"):
        train(changed(job, learning_rate=0.1))
    other = train_job(tmp_path / "b", "train.steps=2", documents=21)
    shutil.copytree(job.checkpoints, other.checkpoints)
    with pytest.raises(UserError, match="the data of phase 1 was"):
        train(other)
    assert train(changed(job, micro_batch_tokens=99))["resumed_from_step"] == 2


def test_training_goes_on_while_a_checkpoint_is_written_and_hears_if_that_fails(tmp_path, monkeypatch):
    has_gone_on = threading.Event()

    def note(step):
        if step == 4:
            has_gone_on.set()

    def full_disk(tensors, path, metadata):
        assert has_gone_on.wait(60), "training stood still"
        raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")

    monkeypatch.setattr(checkpoints, "save_file", full_disk)
    with after_each_step(note), pytest.raises(SafetensorError) as raised:
        train(train_job(tmp_path, "train.steps=4", "train.checkpoint_every=2", documents=20))
    assert str(explained(raised.value)) == str(no_room(None))


@pytest.mark.parametrize(("rate", "sign"), [(1e30, "no longer a number"), (30, "the held-out loss is")])
def test_divergence_stops_the_run_spares_the_last_checkpoint_and_exports_nothing(tmp_path, rate, sign):
    settings = ["train.steps=4", "train.keep_checkpoints=1", "phase2.steps=40", f"phase2.learning_rate={rate}"]
    job = train_job(tmp_path, *settings)
    with pytest.raises(UserError, match=f"diverged.*{sign}"):
        train(job)
    assert not list(job.folder.iterdir())
    assert [path.name for path in job.checkpoints.glob("step-*")] == ["step-00000004"]


def test_learning_by_heart_is_warned_of_and_the_last_model_exported_if_asked_for(tmp_path, notices):
    settings = ["train.steps=150", "train.learning_rate=1e-2", "samples.static_masks=true", "train.export=last"]
    result = train(train_job(tmp_path, *MODERN, *settings, documents=6))
    assert any("held-out loss has risen" in notice for notice in notices)
    assert (result["exported"], result["exported_step"]) == ("last", 150)
    assert result["heldout_loss"] == result["curve"][-1]["heldout_loss"] > 1.02 * result["best_heldout_loss"]


@pytest.mark.slow
def test_any_kept_checkpoint_can_be_exported(tmp_path):
    job = train_job(tmp_path, "train.steps=2", documents=20)
    train(job)
    checkpoint, target = job.checkpoints / "step-00000001", tmp_path / "my model"
    assert run("export", checkpoint, target, "--json").json == {"model": str(target)}
    model = transformers.AutoModelForPreTraining.from_pretrained(target)
    torch.testing.assert_close(dict(model.named_parameters()), load_file(checkpoint / "model.safetensors"))
    assert json.loads((target / "config.json").read_text())["architectures"] == ["BertForPreTraining"]
    assert len(transformers.AutoTokenizer.from_pretrained(target)) == model.config.vocab_size

    assert "exists already" in run("export", checkpoint, target).error
    assert "step-00000001, step-00000002" in run("export", job.checkpoints, tmp_path / "other").error
