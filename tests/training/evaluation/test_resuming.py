"""An evaluation that is paused or killed goes on where it stopped."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from bert_core import pause
from bert_core.backup.mirror import Mirror
from bert_core.errors import Paused, TransientError
from bert_core.settings import EvaluateSettings
from bert_core.storage.store import Store
from corpus.labelled.glue import read_glue
from tests.support import texts
from tests.support.prepared import digests, flip_byte, train_job
from tests.support.training import after_each_step, train
from training.engine import checkpoints, interruptions
from training.jobs import EvaluateJob

STEPS = 6


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    root = tmp_path_factory.mktemp("evaluation")
    train(trained := train_job(root, "train.steps=1", "model.dropout=0.1", documents=20))
    settings = EvaluateSettings(seeds=2, epochs=2, batch_size=16, learning_rate=5e-3, keep_model=True)
    task = read_glue("mrpc", texts.write_mrpc(root / "mrpc", train=48))
    job = EvaluateJob(settings=settings, model=trained.folder / "model", tasks=[task], folder=root / "unbroken")
    job.run()
    return job


@pytest.fixture
def job(unbroken, tmp_path):
    return unbroken.model_copy(update={"folder": tmp_path / "scores.partial"})


def steps_to_finish(job):
    steps = []
    with after_each_step(steps.append):
        job.run()
    return steps


def pause_at(job, seed, step):
    def request_pause(done):
        if next(counter) == seed * STEPS + step:
            request.set()

    counter = iter(range(1, 100))
    with pause.scope() as request, after_each_step(request_pause), pytest.raises(Paused, match=f"step {step}"):
        job.run()


def test_a_short_evaluation_saves_no_checkpoint(job, monkeypatch):
    monkeypatch.setattr(checkpoints, "save_file", None)
    assert len(steps_to_finish(job)) == 2 * STEPS
    assert sorted(path.name for path in job.folder.iterdir()) == [
        "answers",
        "breakdowns",
        "dev",
        "models",
        "scores.json",
    ]


def test_a_paused_evaluation_keeps_its_finished_seed_and_continues_the_other(job, unbroken):
    pause_at(job, seed=1, step=2)
    assert steps_to_finish(job) == [3, 4, 5, 6]
    assert digests(job.folder) == digests(unbroken.folder)


def test_a_killed_evaluation_continues_from_the_checkpoint_that_the_clock_asked_for(job, unbroken, monkeypatch):
    def kill(step):
        if step == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, after_each_step(kill), pytest.raises(KeyboardInterrupt):
        patch.setattr(interruptions, "CHECKPOINT_SECONDS", 0)
        job.run()
    assert steps_to_finish(job) == [4, 5, 6, 1, 2, 3, 4, 5, 6]
    assert digests(job.folder) == digests(unbroken.folder)


def test_a_finished_seed_whose_model_is_damaged_is_done_again(job, unbroken):
    pause_at(job, seed=1, step=5)
    flip_byte(next(job.folder.rglob("result/model/model.safetensors")))
    assert steps_to_finish(job) == [1, 2, 3, 4, 5, 6, 6]
    assert digests(job.folder) == digests(unbroken.folder)


def test_with_the_store_on_s3_it_continues_on_a_machine_that_has_nothing(job, unbroken, s3, bucket):
    job = job.model_copy(update={"store": Store(job.folder.parent, f"s3://{bucket}")})
    pause_at(job, seed=1, step=2)
    shutil.rmtree(job.folder)
    assert steps_to_finish(job) == [3, 4, 5, 6]
    assert digests(job.folder) == digests(unbroken.folder)
    assert "Contents" not in s3.list_objects_v2(Bucket=bucket)


def test_a_seed_that_finished_while_s3_was_away_is_sent_by_the_next_attempt(job, unbroken, s3, bucket, monkeypatch):
    def push_unless_finished(mirror):
        if (mirror.folder / "result").exists():
            raise TransientError("S3 is away.")

    job = job.model_copy(update={"store": Store(job.folder.parent, f"s3://{bucket}")})
    with monkeypatch.context() as patch, pytest.raises(TransientError):
        patch.setattr(Mirror, "push", push_unless_finished)
        job.run()
    pause_at(job, seed=0, step=2)  # The first seed is done, so these are steps of the second.
    shutil.rmtree(job.folder)
    assert steps_to_finish(job) == [3, 4, 5, 6]
    assert digests(job.folder) == digests(unbroken.folder)


def test_evaluations_in_threads_disturb_neither_each_other_nor_the_callers_generator(unbroken, tmp_path):
    jobs = [unbroken.model_copy(update={"folder": tmp_path / name}) for name in "ab"]
    before = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(EvaluateJob.run, jobs))
    assert [digests(each.folder) for each in jobs] == [digests(unbroken.folder)] * 2
    assert torch.equal(torch.get_rng_state(), before)
