"""The work of `up` and `worker` once a server answers: they deploy, restart what dies, and stop in order."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.client.schemas.sorting import FlowRunSort
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from bert_cli.server.deploy import POOL, deploy
from bert_cli.server.deployment_options import DeploymentChoices
from bert_cli.server.embedded import Server
from bert_cli.server.heartbeats import FLOW
from bert_cli.server.worker import Worker, mark_as_ended
from bert_core.errors import PipelineError, no_room
from bert_core.storage.full_disk import is_full
from bert_core.workspace import Workspace

POLL_SECONDS = 2
RESTART_SECONDS = 15
"""A process that keeps dying is started again no more often than this."""
STOPPED = "The worker was stopped. Start the run again to continue it."
LOST = "The run's process has ended without a result. Start the run again to continue it."


def keep_serving(workspace: Workspace, choices: DeploymentChoices, server: Server | None, instructions: str) -> None:
    """Serves the deployments until Ctrl-C or SIGTERM. `server` is the embedded one, or None for the user's own."""
    with get_client(sync_client=True) as client:
        deployments = deploy(client, choices)
        if server:
            _settle_earlier_runs(client)
        worker = Worker(client, workspace.log_file, server.folder) if server else Worker(client, None, Path.cwd())
        worker.start()
        try:
            _tell(f"\n{_describe(client, deployments)}{instructions}")
            with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):  # the next poll is the retry
                _Supervisor(client, workspace, worker, server).supervise()
        except KeyboardInterrupt:
            _tell("Stopping")
        finally:
            if worker.has_runs:
                _tell("Waiting for the runs to save a checkpoint. Ctrl-C ends them at once.")
            with suppress(KeyboardInterrupt):
                worker.stop()
            worker.settle_ended_runs(STOPPED)


class _Supervisor:
    """Restarts the server and the worker when they die, and reports a full disk and the runs that end."""

    def __init__(self, client: SyncPrefectClient, workspace: Workspace, worker: Worker, server: Server | None) -> None:
        self.client, self.workspace, self.worker, self.server = client, workspace, worker, server
        self._is_full = False
        self._restarted_at: dict[str, float] = {}
        self._told_until = datetime.now(UTC)

    def supervise(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            was_full, self._is_full = self._is_full, is_full(self.workspace.home)
            if self._is_full != was_full:
                _tell(str(no_room(self.workspace.home)) if self._is_full else "The disk has room again.")
            if self.server and not self.server.running:
                self.server.stop()
                self._restart("server", self.server.start)
            elif not self.worker.running:
                self._restart("worker", self.worker.start)
            self.worker.settle_ended_runs(str(no_room(self.workspace.home)) if was_full or self._is_full else LOST)
            if self.server:
                with suppress(httpx.HTTPError):
                    self._tell_of_ended_runs(self.server.ui)

    def _restart(self, name: str, start: Callable[[], None]) -> None:
        if time.monotonic() - self._restarted_at.get(name, float("-inf")) < RESTART_SECONDS:
            return
        if not self._is_full:  # otherwise the disk has been named as the cause
            _tell(f"The Prefect {name} has stopped, and is started again.")
        try:
            start()
        except (PipelineError, OSError) as error:
            if not self._is_full:
                _tell(str(error))
        self._restarted_at[name] = time.monotonic()

    def _tell_of_ended_runs(self, ui: str) -> None:
        """Prints how each run ended, since `prefect deployment run --watch` does not say why one failed."""
        ended = _in_states(StateType.COMPLETED, StateType.FAILED, StateType.CRASHED, StateType.CANCELLED)
        ended.end_time = filters.FlowRunFilterEndTime(is_null_=False)
        for run in reversed(
            self.client.read_flow_runs(flow_run_filter=ended, sort=FlowRunSort.END_TIME_DESC, limit=10)
        ):
            if run.state and run.end_time and run.end_time > self._told_until:
                self._told_until = run.end_time
                reason = run.state.message if run.state_name != "Completed" else ""
                _tell(f"{run.state_name}: {ui}/v2/runs/flow-run/{run.id} {reason or ''}".strip())


def _settle_earlier_runs(client: SyncPrefectClient) -> None:
    """Ends the runs that the server still lists as active. They died with an earlier `up` that was killed."""
    active = _in_states(StateType.PENDING, StateType.RUNNING, StateType.CANCELLING)
    pool = filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[POOL]))
    for run in client.read_flow_runs(flow_run_filter=active, work_pool_filter=pool):
        mark_as_ended(client, run.id, STOPPED)


def _in_states(*types: StateType) -> filters.FlowRunFilter:
    state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(types)))
    return filters.FlowRunFilter(state=state)


def _describe(client: SyncPrefectClient, deployments: dict[str, DeploymentResponse]) -> str:
    lines = [
        f"Recipe   {deployments['full'].parameters.get('recipe', 'the default')}; --recipe changes it",
        f"Nightly  {_describe_schedules(deployments['nightly'])}",
    ]
    for name, deployment in sorted(deployments.items()):
        if name.startswith("full-"):
            lines.append(f"Also     {FLOW}/{name}: {deployment.parameters.get('recipe', 'the default')}")
        elif name.startswith("nightly-"):
            lines.append(f"Also     {FLOW}/{name}: {_describe_schedules(deployment)}")
    if client.read_work_pool(POOL).is_paused:
        lines.append(f"Pool     paused, so no run starts until `prefect work-pool resume {POOL}`")
    return "".join(f"  {line}\n" for line in lines)


def _describe_schedules(deployment: DeploymentResponse) -> str:
    active = [each.schedule for each in deployment.schedules if each.active]
    if deployment.paused or not active:
        return "paused; --nightly switches it on"
    times = [
        f"{each.cron} ({each.timezone or 'UTC'})" if isinstance(each, CronSchedule) else "your own schedule"
        for each in active
    ]
    return f"on: {', '.join(times)}"


def _tell(text: str) -> None:
    with suppress(OSError):  # the output may be a file on the full disk, or a terminal that has closed
        print(text, flush=True)
