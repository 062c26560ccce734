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
from training.devices import fast_path
from training.engine import interruptions
from training.engine.step_runner import StepRunner
from training.jobs import FinetuneJob, TrainJob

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


def interrupt(job, step):
    """Trains until that step is taken, and then stops as Ctrl-C does, before anything is saved for it."""
    steps = StepRunner.steps

    def stopping(*arguments):
        for result in steps(*arguments):
            if result.step == step:
                raise KeyboardInterrupt
            yield result

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StepRunner, "steps", stopping)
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
