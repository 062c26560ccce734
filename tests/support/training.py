"""Runs training jobs in this process, or in a group of real worker processes."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from pydantic import TypeAdapter
from safetensors.torch import load_file

from bert_core import pause
from bert_core.errors import Paused
from bert_core.hardware.devices import Workers
from bert_core.settings.options import resolve_settings
from corpus.labelled.glue import read_glue
from tests.support import texts
from training.devices import fast_path
from training.engine import interruptions
from training.engine.step_runner import StepRunner
from training.jobs import FinetuneJob, Start, TrainJob

CPU = torch.device("cpu")


def metrics(job):
    return json.loads((job.folder / "metrics.json").read_text())


def train(job):
    job.train(CPU)
    return metrics(job)


def weights(job):
    return load_file(job.folder / "model/model.safetensors")


def changed(job, name=None, **settings):
    """Returns the job with other `train` settings. Given a name, it becomes a run with folders of its own."""
    update = {"settings": job.settings.model_copy(update={"train": job.settings.train.model_copy(update=settings)})}
    if name:
        update |= {"folder": job.folder.with_name(name), "checkpoints": job.folder.with_name(f"{name}.checkpoints")}
        update["folder"].mkdir()
    return job.model_copy(update=update)


def tuning_job(job, folder, *overrides, rows=97):
    """Returns a job that fine-tunes the model of a finished job on a toy MRPC."""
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


def logged_lines(job):
    lines = (job.folder / "logs/dllogger.json").read_text().splitlines()
    assert all(line.startswith("DLLL {") for line in lines)
    return [json.loads(line[5:]) for line in lines]


def logged_steps(job):
    return [(line["step"], line["data"]) for line in logged_lines(job) if line["type"] == "LOG"]


@contextmanager
def after_each_step(action):
    """Calls `action` with the number of each step that is taken, before anything is saved for that step."""
    steps = StepRunner.steps

    def watched(*arguments):
        for result in steps(*arguments):
            action(result.step)
            yield result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StepRunner, "steps", watched)
        yield


def interrupt(job, step):
    """Trains until that step is taken, and then stops as Ctrl-C does."""

    def stop(done):
        if done == step:
            raise KeyboardInterrupt

    with after_each_step(stop), pytest.raises(KeyboardInterrupt):
        job.train(CPU)


@contextmanager
def pausing(is_asked=True):
    with pause.scope() as request:
        if is_asked:
            request.set()
        yield


def on_workers(count, *orders):
    """Trains jobs on `count` processes. Each order is a pair of a job and what happens to it.

    That is None, the step to interrupt it at, "count" to record its collective calls, or "pause".
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "orders").write_text(json.dumps([(job.model_dump_json(), how) for job, how in orders]))
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
        command = [sys.executable, "-m", __spec__.name, folder, str(count)]
        root = Path(__file__).parents[2]
        workers = [subprocess.Popen([*command, str(rank)], env=environment, cwd=root) for rank in range(count)]
        try:
            assert [worker.wait(900) for worker in workers] == [0] * count
        finally:
            for worker in workers:
                worker.kill()


def work(folder, count, rank):
    torch.set_num_threads(1)
    fast_path.COMPILER = "aot_eager"  # This has the same graphs and guards, and no C++ to build.
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting-point", rank=rank, world_size=count)
    for text, how in json.loads(Path(folder, "orders").read_text()):
        job = TypeAdapter(TrainJob | FinetuneJob).validate_json(text)
        if how == "count":
            with torch.profiler.profile() as profile, pytest.MonkeyPatch.context() as patch:
                patch.setattr(interruptions, "POLL_SECONDS", 0)  # Otherwise the count would depend on the clock.
                job.train(CPU)
            calls = Counter(event.name for event in profile.events() if event.name.startswith("c10d::"))
            (job.folder / f"calls-{rank}.json").write_text(json.dumps(calls))
        elif how == "pause":
            with pausing(rank == count - 1), pytest.raises(Paused):
                job.train(CPU)
        elif how:
            interrupt(job, how)
        else:
            job.train(CPU)
        torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    work(sys.argv[1], *map(int, sys.argv[2:]))
