"""`bert-pipeline train`: the training stage of a prepared run, under torchrun. It needs neither Ray nor Prefect."""

import os
import signal
import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any, NoReturn

from bert_cli import summary
from bert_cli.terminal import showing_progress
from bert_core import pause
from bert_core.backup.destinations import open_destination
from bert_core.backup.live import backing_up_checkpoints
from bert_core.backup.restore import restore_if_unfinished
from bert_core.errors import DamagedOutput, UserError
from bert_core.events import say
from bert_core.files import locked
from bert_core.hardware import usable_devices
from bert_core.options import resolve_settings
from bert_core.processes import python_module
from bert_core.record import RunRecord, in_phase, latest_run
from bert_core.settings import Settings
from bert_core.workspace import Workspace
from tasks.handover import Handover
from tasks.start import check_start
from tasks.training_plan import TrainingPlan
from training.jobs import MODEL

_PREPARE = "First give the same options, and the same workspace, to: bert-pipeline run --until balance"


def train_stage(parameters: dict[str, Any], as_json: bool) -> None:
    settings = resolve_settings(**parameters)
    workspace = Workspace.current(settings.store)
    if settings.train.mode == "loader":
        raise UserError("With train.mode=loader there is nothing to train. Use bert-pipeline run.")
    if not (record := latest_run(workspace.runs, settings)):
        raise UserError(f"No run with these settings is prepared in {workspace.home}. {_PREPARE}")
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ or "LOCAL_RANK" not in os.environ:
        _plan(settings, record, workspace)  # torchrun would bury a mistake in its own report
        _become_torchrun(settings)

    from training.torchrun import joined

    with ExitStack() as stack:
        # torchrun asks so before it regroups, and passes a scheduler's request on.
        signal.signal(signal.SIGTERM, lambda number, frame: pause.requested.set())
        group = stack.enter_context(joined(settings.train))
        if not group.is_first:
            group.follow()
            return
        stack.enter_context(showing_progress(workspace.log_file))
        stack.enter_context(workspace.in_use())
        stack.enter_context(locked(workspace.runs / record.name))
        plan, store = _plan(settings, record, workspace), workspace.store
        say(f"Run {record.name}, on {group.workers}")
        if settings.backup.url and not store.find(plan.spec):
            restore_if_unfinished(workspace, open_destination(settings.backup.url), record.name)
        record.training = plan.spec.key
        record.write(workspace.runs / record.name)
        with nullcontext() if store.find(plan.spec) else backing_up_checkpoints(workspace, record, settings):
            output = store.build(plan.spec, lambda folder: group.lead(plan.job(group.workers, Handover(store))))
        record.outputs["train"] = output.manifest.key
        record.write(workspace.runs / record.name)
        group.dismiss()
    model = str(output.read_folder(MODEL))
    if as_json:
        summary.print_json({"run": record.name, "model": model, "metrics": output.counters})
    else:
        summary.print_rows([("Model", model), ("Next", "bert-pipeline run, with the same options, does the rest")])


def _plan(settings: Settings, record: RunRecord, workspace: Workspace) -> TrainingPlan:
    store, pins = workspace.store, record.pins
    names = [in_phase(stage, phase) for stage in ("preprocess", "balance") for phase in range(len(settings.phases))]
    names = ["download", "tokenizer"] if settings.train.mode == "finetune" else names
    try:
        outputs = {name: store.get(name.partition("-")[0], record.outputs[name]) for name in names}
        tokenizer = store.get("tokenizer", pins["tokenizer"]) if pins["tokenizer"] else None
    except (KeyError, DamagedOutput):
        raise UserError(f"The data of the run {record.name} is not all there. {_PREPARE}") from None
    start = check_start(settings, pins["start_from"] and Path(pins["start_from"]), tokenizer, store)
    return TrainingPlan(settings, start, outputs)


def _become_torchrun(settings: Settings) -> NoReturn:
    """It reads each of its options from a `PET_*` variable, and starts this command again for each rank."""
    is_group = bool(os.environ.get("PET_RDZV_ENDPOINT"))
    defaults = {
        "PYTHONSAFEPATH": "1",  # a `tasks.py` in the current folder must not shadow ours
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",  # or a restarted group finds the old one's addresses, and hangs
    }
    if is_group:
        defaults["PET_RDZV_BACKEND"] = "c10d"  # torchrun's own default needs each node's rank, and is not elastic
    elif "PET_MASTER_ADDR" not in os.environ:
        if os.environ.get("PET_NNODES", "1") not in ("1", "1:1"):
            raise UserError("PET_NNODES asks for several nodes. Say where they meet, in PET_RDZV_ENDPOINT=HOST:PORT.")
        defaults |= {"PET_RDZV_BACKEND": "c10d", "PET_RDZV_ENDPOINT": "127.0.0.1:0", "PET_LOCAL_ADDR": "127.0.0.1"}
    if "PET_NPROC_PER_NODE" not in os.environ:
        devices = 0 if settings.train.device == "cpu" else usable_devices().number
        defaults["PET_NPROC_PER_NODE"] = str((None if is_group else settings.train.workers) or devices or 1)
    command = python_module("torch.distributed.run", "--module", "--", "bert_cli", *sys.argv[1:])
    os.execve(command[0], command, defaults | os.environ)
