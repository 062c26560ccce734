"""Stage 4: training on Ray Train, or a run of the loader alone."""

import shlex
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from bert_core.backup.live import backing_up_checkpoints
from bert_core.errors import TransientError, WorkersFailed
from bert_core.events import Curve, Event, Progress, listening, say, warn
from bert_core.settings import TrainSettings
from bert_core.storage.manifest import Counters
from bert_core.storage.record import checkpoint_name, in_phase
from bert_core.storage.store import Output
from bert_pipeline.output_dir import copy_to_output_dir
from bert_pipeline.plan.training_plan import absolute
from bert_pipeline.plan.worker_count import worth_starting
from bert_pipeline.reports import markdown as report
from corpus.preprocess import TOKENIZER
from tasks.artifacts import TrainingArtifacts
from tasks.run import Run
from training.engine.best_model import RISE
from training.jobs import (
    INTEL_LOG,
    LOGS,
    MODEL,
    TENSORBOARD,
    FinetuneJob,
    PhaseData,
    TrainJob,
    schedules,
)

FEW_HELDOUT_TOKENS = 3000
"""Their 450 targets leave the loss uncertain by more than 0.1."""


def train(run: Run) -> None:
    if run.settings.train.mode == "loader":
        _time_loader(run)
        return
    plan, artifacts = run.specs.training, TrainingArtifacts()

    def announced_job(folder: Path) -> TrainJob | FinetuneJob:
        job = plan.job(worth_starting(run.workers, plan), run.handover)
        if isinstance(job, TrainJob):
            phases = schedules(run.settings, job.data)
            say(f"Training for {', then '.join(map(_length, phases, job.data))} on {job.workers}")
            artifacts.show_progress(0, sum(schedule.steps for schedule in phases))
        else:
            say(f"Fine-tuning on {job.task.name} on {job.workers}")
        return job

    run.record.training = plan.checkpoints_key
    run.record.write(run.folder)
    with ExitStack() as stack:
        stack.enter_context(listening(artifacts))
        if not run.store.find(plan.spec):
            stack.enter_context(backing_up_checkpoints(run.workspace, run.record, run.settings))
        output = _while_it_gets_further(
            lambda: run.job_stage(plan.spec, "training.launch.ray_train:train_on_ray", announced_job, is_large=True)
        )
    counters = output.counters
    artifacts.show_progress(counters["steps"], counters["steps"])
    artifacts.show_curve(curve := Curve(rows=counters["curve"]))
    artifacts.draw_curve(curve, counters.get("unigram_loss"))
    if not run.night:  # a night's model is copied once it is promoted
        copy_to_output_dir(run.outputs["train"], run.settings.train.output_dir, run.workspace)
    if run.handover.shares_no_disk and (folder := absolute(run.settings.train.tensorboard_dir)):
        shutil.copytree(output.read_folder(TENSORBOARD), folder, dirs_exist_ok=True)
    for log in output.read(f"{LOGS}/{INTEL_LOG}"):
        say(log.read_text().strip())
    if run.settings.train.mode == "finetune":
        run.describe("train", report.finetune(counters, str(output.folder / MODEL)))
    else:
        run.describe("train", report.train(counters, str(output.folder / MODEL)))
        _judge(run, counters, run.store.checkpoints(plan.checkpoints_key))


def _while_it_gets_further(attempt: Callable[[], Output]) -> Output:
    """A run of days on machines that get taken away would use up any fixed number of retries."""
    furthest = 0

    def listen(event: Event) -> None:
        nonlocal furthest
        if isinstance(event, Progress) and event.unit == "steps":
            furthest = max(furthest, event.done)

    with listening(listen):
        while True:
            before = furthest
            try:
                return attempt()
            except (TransientError, WorkersFailed) as failure:
                if furthest == before:
                    raise
                warn(f"{failure} Since it got as far as step {furthest:,}, it is started again.")


def _judge(run: Run, counters: Counters, checkpoints: Path) -> None:
    phases = len(run.settings.phases)
    if (tokens := run.outputs[in_phase("preprocess", phases - 1)].counters["heldout_tokens"]) < FEW_HELDOUT_TOKENS:
        warn(f"Only {tokens:,} tokens are held out, so that loss is rough. Raise corpus.heldout_fraction, or add text.")
    if counters["heldout_loss"] >= counters["unigram_loss"]:
        warn("The model does no better than guessing by word frequency. Train for more steps, or on more text.")
    loss, last = counters["heldout_loss"], counters["curve"][-1]["heldout_loss"]
    if counters.get("exported") == "start":
        warn(
            f"Training raised the held-out loss from {loss:.3f} to {last:.3f}, so the starting model is exported. "
            "Lower the learning rate."
        )
    elif counters.get("exported") == "best":
        step = counters["exported_step"]
        say(f"The model of step {step:,} is exported: its held-out loss is {loss:.3f}, and the last one's {last:.3f}.")
    if phases == 1 and loss > (first := counters["curve"][0]["heldout_loss"]):
        warn(f"The model is worse than at its start, when its held-out loss was {first:.3f}. Lower the learning rate.")
    if run.settings.train.export == "last" and loss > RISE * (best := counters["best_heldout_loss"]):
        folder = shlex.quote(str(checkpoints / checkpoint_name(counters["best_step"])))
        warn(f"The held-out loss was lower earlier, at {best:.3f}. For that model: bert-pipeline export {folder} DIR")


def _time_loader(run: Run) -> None:
    """A measurement is never taken from the cache."""

    def measure() -> Counters:
        from training.data.loader_timing import time_loader  # a cached run imports no torch

        shards = run.outputs["balance"].read()[0].parent
        return time_loader(shards, run.outputs["preprocess"].read_folder(TOKENIZER), run.settings.train)

    started = time.monotonic()
    run.ray.close()  # it would compete for the cores
    figures = run.measured["loader"] = run.chain.task("train", measure)
    run.finish_stage("train", False, started, str(run.outputs["balance"].folder))
    run.describe("train", report.loader(figures))


def _length(schedule: TrainSettings, data: PhaseData) -> str:
    return f"{schedule.steps:,} steps ({schedule.steps * schedule.batch_size / data.rows:,.3g} passes over the samples)"
