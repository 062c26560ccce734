"""`bert-pipeline train` runs the training stage of a prepared run under torchrun, with neither Ray nor Prefect.

The command first replaces itself with torchrun, which then starts the same command once for each rank.
"""

import os
import signal
from contextlib import ExitStack, nullcontext
from pathlib import Path

from bert_cli.commands.pipeline.torchrun import FOLDER_VARIABLE, become_torchrun, is_one_machine
from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_core import pause
from bert_core.backup.destinations import open_destination
from bert_core.backup.during_training import backing_up_checkpoints
from bert_core.backup.restore import restore_if_unfinished
from bert_core.cluster.job_watcher import LAST_CHECKPOINT_SECONDS
from bert_core.errors import DamagedOutput, UserError
from bert_core.events import say
from bert_core.files import locked
from bert_core.hardware.devices import Devices, Workers, choose_workers, usable_devices
from bert_core.hardware.gpu_locks import GpuLocks
from bert_core.settings import Settings
from bert_core.settings.options import RunOptions
from bert_core.storage.record import RunRecord, in_phase, latest_run
from bert_core.storage.recorder import RunRecorder
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from bert_pipeline.plan.start_model import check_start, fitted_to_start
from bert_pipeline.plan.training_plan import LabelledData, TrainingPlan
from bert_pipeline.stage_results import Samples, Shards
from bert_pipeline.tracking import tracking
from training.jobs import MODEL

_PREPARE = "First give the same options, and the same workspace, to: bert-pipeline run --until balance"


def train_stage(options: RunOptions, as_json: bool) -> None:
    settings = options.settings()
    workspace = Workspace.current(settings.store)
    if settings.only_times_loader:
        raise UserError("With train.mode=loader there is nothing to train. Use bert-pipeline run.")
    if not (record := latest_run(workspace.runs, settings)):
        raise UserError(f"No run with these settings is prepared in {workspace.home}. {_PREPARE}")
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ or "LOCAL_RANK" not in os.environ:
        plan = _plan(settings, record, workspace)  # This finds mistakes that torchrun would bury in its own report.
        with showing_progress(workspace.log_file):
            workers, gpus = _workers_here(plan), GpuLocks()
            if workers.device != "cpu":
                gpus.acquire(workers.number, workers.number)
        become_torchrun(workers.number, gpus, workspace.home / "rendezvous" / f"{record.name}-{os.getuid()}")

    from training.launch.torchrun import joined

    with ExitStack() as stack:
        stack.enter_context(pause.on_signal(signal.SIGTERM))  # torchrun sends it before it regroups or stops.
        group = stack.enter_context(joined(settings.train, os.environ.get(FOLDER_VARIABLE)))
        if not group.is_first:
            group.follow()
            return
        stack.enter_context(showing_progress(workspace.log_file))
        stack.enter_context(workspace.in_use())
        # A flow that has this run's lock may be waiting for the GPUs that we hold, so we must not wait for ever.
        wait_seconds = None if group.workers.device == "cpu" else LAST_CHECKPOINT_SECONDS
        stack.enter_context(locked(workspace.runs / record.name, wait_seconds))
        plan, store = _plan(settings, record, workspace), workspace.store
        say(f"Run {record.name}, on {group.workers}")
        if settings.backup.url and not store.find(plan.spec):
            restore_if_unfinished(workspace, open_destination(settings.backup.url), record.name)
        recorder = RunRecorder(workspace.runs, record)
        recorder.note_training(plan.checkpoints_key)
        stack.enter_context(tracking(record, settings, workspace))
        with nullcontext() if store.find(plan.spec) else backing_up_checkpoints(workspace, record, settings):
            output = store.build(plan.spec, lambda folder: group.lead(plan.job(group.workers)))
        recorder.note_output("train", output.manifest.key)
        group.dismiss()
    model = str(output.read_folder(MODEL))
    if as_json:
        summary.print_json({"run": record.name, "model": model, "metrics": output.counters})
    else:
        summary.print_rows([("Model", model), ("Next", "bert-pipeline run, with the same options, does the rest")])


def _plan(settings: Settings, record: RunRecord, workspace: Workspace) -> TrainingPlan:
    """Rebuilds the training plan from the outputs that the run's record lists."""
    store, pins = workspace.store, record.pins

    def phases_of(kind: str) -> list[Output]:
        return [store.get(kind, record.outputs[in_phase(kind, phase)]) for phase in range(len(settings.phases))]

    data: Shards | LabelledData
    try:
        tokenizer = store.get("tokenizer", pins["tokenizer"]) if pins["tokenizer"] else None
        if settings.is_finetuning and tokenizer:
            data = LabelledData(phases_of("download")[0], tokenizer)
        else:
            data = Shards.of(phases_of("balance"), Samples.of(phases_of("preprocess")))
    except (KeyError, DamagedOutput):
        raise UserError(f"The data of the run {record.name} is not all there. {_PREPARE}") from None
    start = check_start(settings, pins["start_from"] and Path(pins["start_from"]), tokenizer, store)
    return TrainingPlan(fitted_to_start(settings, start), start, data, store)


def _workers_here(plan: TrainingPlan) -> Workers:
    """Returns the ranks that torchrun is to start on this machine."""
    train = plan.settings.train
    devices = Devices() if train.device == "cpu" else usable_devices()
    if (given := os.environ.get("PET_NPROC_PER_NODE", "")).isdecimal():
        train = train.model_copy(update={"workers": int(given), "min_workers": None})
    elif given or not is_one_machine():  # `--workers` counts the ranks of all machines together.
        train = train.model_copy(update={"workers": None, "min_workers": None})
    else:
        return plan.worth_starting(choose_workers(train, devices, "this machine"))
    return choose_workers(train, devices, "this machine")
