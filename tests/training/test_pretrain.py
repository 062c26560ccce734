import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bert_core import events
from bert_core.errors import UserError
from tests.support.prepared import flip_byte, train_job
from training.pretrain import pretrain

MODERN = ["samples.objective=mlm", "model.architecture=modernbert"]


def train(job):
    pretrain(job, torch.device("cpu"))
    return json.loads((job.folder / "metrics.json").read_text())


def weights(job):
    return load_file(job.folder / "model/model.safetensors")


def interrupt(job, step):
    def stop(event):
        if isinstance(event, events.Progress) and event.done >= step:
            raise KeyboardInterrupt

    with events.listening(stop), pytest.raises(KeyboardInterrupt):
        train(job)


@pytest.mark.parametrize("architecture", [[], MODERN])
def test_training_beats_word_frequency_and_leaves_its_books(tmp_path, architecture):
    job = train_job(tmp_path, *architecture, "train.steps=400", "train.learning_rate=5e-3", "train.mask_rate=0.25")
    metrics = train(job)
    assert metrics["heldout_loss"] < metrics["unigram_loss"] - 0.3
    assert [row["step"] for row in metrics["curve"]] == list(range(0, 401, 40))
    assert len(metrics["filled_in"]) == 4
    assert [path.name for path in sorted(job.checkpoints.glob("step-*"))] == ["step-00000360", "step-00000400"]
    curves = EventAccumulator(str(job.folder / "tensorboard")).Reload()
    assert curves.Scalars("heldout/loss")[-1].value == pytest.approx(metrics["heldout_loss"])
    assert len(curves.Scalars("train/loss")) == 40


@pytest.mark.parametrize("optimizer", ["adamw", "lamb"])
def test_a_resumed_run_ends_on_the_same_weights_with_dropout_on(tmp_path, notices, optimizer):
    settings = ["train.steps=60", "train.checkpoint_every=12", "model.dropout=0.1", "model.attention_dropout=0.1"]
    settings.append(f"train.optimizer={optimizer}")
    unbroken, broken = (train_job(tmp_path / name, *settings, documents=40) for name in ("a", "b"))
    expected = train(unbroken)
    interrupt(broken, 40)
    flip_byte(broken.checkpoints / "step-00000036/optimizer.safetensors")
    resumed = train(broken)

    assert any("Falling back" in notice for notice in notices)
    assert expected["epochs"] > 3
    assert (resumed["resumed_from_step"], resumed["curve"]) == (24, expected["curve"])
    torch.testing.assert_close(weights(broken), weights(unbroken), rtol=0, atol=0)
    assert train(broken)["resumed_from_step"] == 60


WORKER = """
import sys, torch
from training.jobs import TrainJob
from training.pretrain import pretrain
job, meeting_point, rank = sys.argv[1:]
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo", f"file://{meeting_point}", rank=int(rank), world_size=3)
pretrain(TrainJob.model_validate_json(job), torch.device("cpu"))
torch.distributed.destroy_process_group()
"""


@pytest.mark.parametrize("batch_size", [2, 7])
def test_three_workers_with_accumulation_take_over_from_one_with_the_same_losses(tmp_path, batch_size, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    settings = ["train.steps=30", f"train.batch_size={batch_size}", "train.clip_norm=100", "train.epsilon=1"]
    settings += ["train.learning_rate=0.3"]  # with that epsilon Adam is no longer blind to the gradients' scale
    expected = train(train_job(tmp_path / "one", *settings))
    job = train_job(tmp_path / "three", *settings, "train.micro_batch_tokens=40")
    interrupt(job, 10)
    arguments = [sys.executable, "-c", WORKER, job.model_dump_json(), tmp_path / "meeting-point"]
    workers = [subprocess.Popen([*arguments, str(rank)]) for rank in range(3)]
    assert [worker.wait(600) for worker in workers] == [0, 0, 0]

    metrics = json.loads((job.folder / "metrics.json").read_text())
    assert (metrics["workers"], metrics["resumed_from_step"]) == (3, 9)
    assert metrics["curve"] == [pytest.approx(row, abs=1e-4) for row in expected["curve"]]


def test_divergence_stops_the_run_and_exports_nothing(tmp_path):
    job = train_job(tmp_path, "train.steps=30", "train.learning_rate=1e30")
    with pytest.raises(UserError, match="diverged"):
        train(job)
    assert not list(job.folder.iterdir())


def test_training_can_start_from_an_export(tmp_path):
    first = train_job(tmp_path / "first", "train.steps=20")
    ended_at = train(first)["heldout_loss"]
    second = train_job(tmp_path / "second", "train.steps=2").model_copy(update={"start_from": first.folder / "model"})
    assert train(second)["curve"][0]["heldout_loss"] == pytest.approx(ended_at)
