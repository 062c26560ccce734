"""What `up` and `worker` do once there is a server: deploy, restart what dies, and stop in order."""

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

from bert_cli.server.choices import Choices
from bert_cli.server.deploy import POOL, deploy
from bert_cli.server.embedded import Server
from bert_cli.server.worker import Worker, mark_as_ended
from bert_core.errors import PipelineError, no_room
from bert_core.storage.disk import is_full
from bert_core.workspace import Workspace

LOOK_SECONDS = 2
RESTART_SECONDS = 15
"""A process that keeps dying is started again no more often than this."""
STOPPED = "The worker was stopped. Start the run again to continue it."
LOST = "The run's process has ended without a result. Start the run again to continue it."


def keep_serving(workspace: Workspace, choices: Choices, server: Server | None, instructions: str) -> None:
    """Until Ctrl-C or SIGTERM. `server` is the embedded one, or None for the user's own."""
    with get_client(sync_client=True) as client:
        deployments = deploy(client, choices)
        if server:
            _settle_earlier_runs(client)
        worker = Worker(client, workspace.log_file, server.folder) if server else Worker(client, None, Path.cwd())
        worker.start()
        try:
            _tell(f"\n{_describe(client, deployments)}{instructions}")
            with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):  # the next look is the retry
                _Keeper(client, workspace, worker, server).keep()
        except KeyboardInterrupt:
            _tell("Stopping")
        finally:
            if worker.has_runs:
                _tell("Waiting for the runs to save a checkpoint. Ctrl-C ends them at once.")
            with suppress(KeyboardInterrupt):
                worker.stop()
            worker.settle_ended_runs(STOPPED)


class _Keeper:
    def __init__(self, client: SyncPrefectClient, workspace: Workspace, worker: Worker, server: Server | None) -> None:
        self.client, self.workspace, self.worker, self.server = client, workspace, worker, server
        self._is_full = False
        self._restarted_at: dict[str, float] = {}
        self._told_until = datetime.now(UTC)

    def keep(self) -> None:
        while True:
            time.sleep(LOOK_SECONDS)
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
        tell = (lambda text: None) if self._is_full else _tell  # the disk has been named as the cause
        tell(f"The Prefect {name} has stopped, and is started again.")
        try:
            start()
        except (PipelineError, OSError) as error:
            tell(str(error))
        self._restarted_at[name] = time.monotonic()

    def _tell_of_ended_runs(self, ui: str) -> None:
        """`prefect deployment run --watch` says that a run failed, and not why."""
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
    """An `up` that was killed has taken its runs with it."""
    active = _in_states(StateType.PENDING, StateType.RUNNING, StateType.CANCELLING)
    pool = filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[POOL]))
    for run in client.read_flow_runs(flow_run_filter=active, work_pool_filter=pool):
        mark_as_ended(client, run.id, STOPPED)


def _in_states(*types: StateType) -> filters.FlowRunFilter:
    state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(types)))
    return filters.FlowRunFilter(state=state)


def _describe(client: SyncPrefectClient, deployments: dict[str, DeploymentResponse]) -> str:
    nightly = deployments["nightly"]
    times = [
        f"{each.schedule.cron} ({each.schedule.timezone or 'UTC'})"
        if isinstance(each.schedule, CronSchedule)
        else "your own schedule"
        for each in nightly.schedules
        if each.active and not nightly.paused
    ]
    lines = [
        f"Recipe   {deployments['full'].parameters.get('recipe', 'the default')}; --recipe changes it",
        f"Nightly  on: {', '.join(times)}" if times else "Nightly  paused; --nightly switches it on",
    ]
    if client.read_work_pool(POOL).is_paused:
        lines.append(f"Pool     paused, so no run starts until `prefect work-pool resume {POOL}`")
    return "".join(f"  {line}\n" for line in lines)


def _tell(text: str) -> None:
    with suppress(OSError):  # the output may be a file on the full disk, or a terminal that has closed
        print(text, flush=True)
