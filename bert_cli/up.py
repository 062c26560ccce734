"""`bert-pipeline up`."""

import os
import shlex
import sys
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

import httpx
import yaml
from filelock import FileLock, Timeout

from bert_cli.server import HOST, embedded_server, prefect_command
from bert_core.errors import PipelineError, UserError
from bert_core.files import write_text
from bert_core.hardware import may_have_gpu
from bert_core.options import resolve_settings
from bert_core.processes import Child
from bert_core.recipes import DEMO, built_in_recipes
from bert_core.workspace import HOME_VARIABLE, Workspace

POOL = "bert-pipeline"


def serve(port: int, recipe: str | None, nightly: bool, nightly_mode: str = "retrain") -> None:
    resolve_settings(nightly=nightly_mode)
    recipe, reason = _choose_recipe(recipe)
    workspace = Workspace.current()
    os.environ[HOME_VARIABLE] = str(workspace.home)
    print("Starting Prefect", flush=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(workspace.home / ".locks" / "up", blocking=False))
        except Timeout:
            raise UserError(f"Another `bert-pipeline up` is serving {workspace.home}. Use it, or stop it.") from None
        server = stack.enter_context(embedded_server(workspace, port))
        _mark_ended_runs()
        stack.callback(_mark_ended_runs)
        _prefect(workspace, "work-pool", "create", POOL, "--type", "process", "--overwrite")
        deployments = _write_deployments(workspace, recipe, nightly, nightly_mode)
        _prefect(workspace, "deploy", "--all", "--prefect-file", str(deployments))
        worker = _start(workspace, "worker", "start", "--pool", POOL, "--type", "process")
        stack.callback(worker.stop)

        told_until = datetime.now(UTC)
        prefect = shlex.quote(str(Path(sys.executable).with_name("prefect")))
        print(
            f"\n  Recipe   {recipe} ({reason})"
            f"\n  Nightly  {'on, at 02:00 UTC' if nightly else 'paused; --nightly switches it on'}"
            f"\n  UI       http://{HOST}:{port}"
            f"\n  Log      {workspace.log_file}"
            "\n\nStart a run from the UI, or in another terminal:"
            f"\n\n  PREFECT_API_URL={os.environ['PREFECT_API_URL']} {prefect} deployment run bert-pipeline/full --watch"
            "\n\nCtrl-C stops everything.",
            flush=True,
        )
        try:
            while server.running and worker.running:
                time.sleep(2)
                told_until = _tell_of_ended_runs(told_until, f"http://{HOST}:{port}")
        except KeyboardInterrupt:
            print("Stopping", flush=True)
            return
        raise PipelineError(f"The Prefect {'worker' if server.running else 'server'} stopped. See {workspace.log_file}")


def _choose_recipe(given: str | None) -> tuple[str, str]:
    if not given:
        return ("bert-base", "this machine has a GPU") if may_have_gpu() else (DEMO, "this machine has no GPU")
    resolve_settings(given)
    return given if given in built_in_recipes() else str(Path(given).expanduser().absolute()), "from --recipe"


def _write_deployments(workspace: Workspace, recipe: str, nightly: bool, nightly_mode: str) -> Path:
    """The project's own `prefect.yaml`, with this command's choices filled in."""
    project = yaml.safe_load(files("flows").joinpath("prefect.yaml").read_text(encoding="utf-8"))
    for deployment in project["deployments"]:
        deployment["parameters"]["recipe"] = recipe
        for schedule in deployment["schedules"]:
            schedule["active"], deployment["parameters"]["nightly"] = nightly, nightly_mode
    file = workspace.prefect / "prefect.yaml"
    write_text(file, yaml.safe_dump(project))
    return file


def _mark_ended_runs() -> None:
    """Runs end with their worker, which tells nobody: they would stay Running, and hold the nightly one's slot."""
    active = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
    crashed = {"type": "CRASHED", "message": "`bert-pipeline up` was stopped. Start the run again to continue it."}
    with suppress(httpx.HTTPError), httpx.Client(base_url=os.environ["PREFECT_API_URL"], timeout=30) as api:
        found = api.post("flow_runs/filter", json={"flow_runs": active, "work_pools": {"name": {"any_": [POOL]}}})
        for run in found.raise_for_status().json():
            api.post(f"flow_runs/{run['id']}/set_state", json={"state": crashed, "force": True})


def _tell_of_ended_runs(since: datetime, ui: str) -> datetime:
    """`prefect deployment run --watch` says that a run failed, and not why. Returns when the last one ended."""
    ended = {
        "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}},
        "end_time": {"is_null_": False},
    }
    with suppress(httpx.HTTPError):
        query = {"flow_runs": ended, "sort": "END_TIME_DESC", "limit": 10}
        for run in reversed(httpx.post(f"{ui}/api/flow_runs/filter", json=query).raise_for_status().json()):
            if (end := datetime.fromisoformat(run["end_time"])) > since:
                since, reason = end, run["state"]["message"] if run["state_name"] != "Completed" else ""
                print(f"{run['state_name']}: {ui}/v2/runs/flow-run/{run['id']} {reason or ''}".strip(), flush=True)
    return since


def _start(workspace: Workspace, *arguments: str) -> Child:
    return Child(prefect_command(*arguments), os.environ, workspace.log_file, cwd=workspace.prefect)


def _prefect(workspace: Workspace, *arguments: str) -> None:
    command = _start(workspace, *arguments)
    try:
        if command.wait():
            raise PipelineError(f"`prefect {arguments[0]}` failed. Its output is in {workspace.log_file}")
    finally:
        command.stop()
