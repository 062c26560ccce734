"""Stage 4 trains the model on Ray Train."""

import shlex
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from prefect import task

from bert_core.backup.during_training import backing_up_checkpoints
from bert_core.errors import TransientError, WorkersFailed
from bert_core.events import Event, Progress, listening, say, warn
from bert_core.results.training import PretrainMetrics
from bert_core.settings import TrainSettings, name_of_task
from bert_core.storage.record import checkpoint_name
from bert_core.storage.store import Output
from bert_pipeline.output_dir import copy_to_output_dir
from bert_pipeline.plan.check import find_workers
from bert_pipeline.plan.plan import Plan
from bert_pipeline.plan.training_plan import TrainingPlan, absolute
from bert_pipeline.reports import stage_reports
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Corpus, Samples, Shards, TrainedModel
from tasks.runtime.artifacts import TrainingArtifacts, describe
from tasks.runtime.stage import RETRY_DELAYS, retried, stage
from training.engine.best_model import RISE
from training.jobs import INTEL_LOG, LOGS, MODEL, TENSORBOARD, PhaseData, TrainJob, WorkerJob, schedules

FEW_HELDOUT_TOKENS = 3000
"""So few tokens give about 450 masked words, which leave the loss uncertain by more than 0.1."""


@task(**retried())
@stage
def train(data: Shards | Corpus, plan: Plan) -> TrainedModel:
    """Pre-trains on shards, or in fine-tuning mode trains on the corpus's labelled task. It can resume."""
    session, settings = current_session(), plan.settings
    training, artifacts = TrainingPlan.of(plan, data, session.store), TrainingArtifacts()
    samples = data.samples if isinstance(data, Shards) else None
    model = TrainedModel(_train_with_backups(training, plan, artifacts), samples)
    artifacts.show_result(metrics := model.metrics)
    describe("train", stage_reports.train(metrics, model.output.folder / MODEL))
    if not plan.night:  # A night's model is copied only once it is promoted.
        copy_to_output_dir(model.output, settings.train.output_dir, session.workspace)
    if session.ray.shares_no_disk and (folder := absolute(settings.train.tensorboard_dir)):
        shutil.copytree(model.output.read_folder(TENSORBOARD), folder, dirs_exist_ok=True)
    for log in model.output.read(f"{LOGS}/{INTEL_LOG}"):
        say(log.read_text().strip())
    if samples and isinstance(metrics, PretrainMetrics):
        _warn_of_poor_training(metrics, samples, settings.train, session.store.checkpoints(training.checkpoints_key))
        if plan.extension:
            _warn_if_extending_hurt(metrics, plan)
    return model


def _train_with_backups(training: TrainingPlan, plan: Plan, artifacts: TrainingArtifacts) -> Output:
    session = current_session()

    def make_job(folder: Path) -> WorkerJob:
        job = training.job(training.worth_starting(plan.workers or find_workers(plan.settings)[0]))
        if isinstance(job, TrainJob):
            phases = schedules(plan.settings, job.data)
            say(f"Training for {', then '.join(map(_describe_length, phases, job.data))} on {job.workers}")
            artifacts.show_progress(0, sum(schedule.steps for schedule in phases))
        else:
            say(f"Fine-tuning on {name_of_task(plan.settings.evaluate.tasks[0])} on {job.workers}")
        return job

    with ExitStack() as stack:
        stack.enter_context(listening(artifacts))
        if recorder := session.recorder:
            recorder.note_training(training.checkpoints_key)
            if not session.store.find(training.spec):
                stack.enter_context(backing_up_checkpoints(session.workspace, recorder.record, plan.settings))
        return _retry_while_it_advances(lambda: session.run_job(training.spec, "train", make_job, is_large=True))


def _retry_while_it_advances(attempt: Callable[[], Output]) -> Output:
    """Grants new retries whenever training has got further. Days on spot machines would use up any fixed number."""
    furthest = 0
    delays: list[float] = []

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
                if furthest > before:
                    warn(f"{failure} Since it got as far as step {furthest:,}, it is started again.")
                    delays = list(RETRY_DELAYS)
                elif delays and isinstance(failure, TransientError):
                    warn(f"{failure} Trying again in {delays[0]:.0f} s.")
                    time.sleep(delays.pop(0))
                else:
                    raise


def _warn_of_poor_training(metrics: PretrainMetrics, samples: Samples, train: TrainSettings, checkpoints: Path) -> None:
    loss, first, last = metrics.heldout_loss, metrics.curve[0].heldout_loss, metrics.curve[-1].heldout_loss
    if (tokens := samples.counts.heldout_tokens) < FEW_HELDOUT_TOKENS:
        warn(f"Only {tokens:,} tokens are held out, so that loss is rough. Raise corpus.heldout_fraction, or add text.")
    if not metrics.is_loss_telling:
        return
    if loss >= metrics.guessing.loss:
        warn(
            f"The model does no better than guessing by {metrics.guessing.name}. Train for more steps, or on more text."
        )
    if metrics.exported == "start":
        warn(
            f"Training raised the held-out loss from {loss:.3f} to {last:.3f}, so the starting model is exported. "
            "Lower the learning rate."
        )
    elif metrics.exported == "best" and not metrics.start_share:
        step = metrics.step_of_model
        say(f"The model of step {step:,} is exported: its held-out loss is {loss:.3f}, and the last one's {last:.3f}.")
    if len(samples.phases) == 1 and loss > first:
        warn(f"The model is worse than at its start, when its held-out loss was {first:.3f}. Lower the learning rate.")
    if train.export == "last" and metrics.best_step and (best := metrics.best_heldout_loss) and last > RISE * best:
        folder = shlex.quote(str(checkpoints / checkpoint_name(metrics.best_step)))
        warn(f"The held-out loss was lower earlier, at {best:.3f}. For that model: bert-pipeline export {folder} DIR")


def _warn_if_extending_hurt(metrics: PretrainMetrics, plan: Plan) -> None:
    counters = current_session().store.counters("train", plan.kept_outputs["train"])
    if counters and (before := PretrainMetrics.model_validate(counters).heldout_loss) < metrics.heldout_loss:
        warn(f"The model of {plan.record.extends}, which this run extends, has a lower held-out loss: {before:.3f}.")


def _describe_length(schedule: TrainSettings, data: PhaseData) -> str:
    return f"{schedule.steps:,} steps ({schedule.steps * schedule.batch_size / data.rows:,.3g} passes over the samples)"
