"""A Prefect worker whose runs outlive its death, and get the time for a checkpoint when it is stopped."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from uuid import UUID

import httpx
import psutil
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed

from bert_cli.server.deploy import POOL
from bert_cli.server.embedded import HEARTBEATS, prefect_command
from bert_core.cluster.job_watcher import LAST_CHECKPOINT_SECONDS
from bert_core.processes.child import Child

STOP_SECONDS = LAST_CHECKPOINT_SECONDS + 30
"""After its checkpoint, a run still has to stop Ray and report its state."""


class Worker:
    def __init__(self, client: SyncPrefectClient, log: Path | None, folder: Path) -> None:
        self._client, self._log, self._folder = client, log, folder
        self._children: list[Child] = []
        """The last child is the live worker. The earlier ones have died, but their runs may still be going."""
        self._runs: dict[psutil.Process, UUID] = {}
        """Maps each run's process to the run's id, until the server is known to have the run's last state."""

    @property
    def running(self) -> bool:
        return self._children[-1].running

    @property
    def has_runs(self) -> bool:
        self._find_runs()
        return any(map(_is_alive, self._runs))

    def start(self) -> None:
        command = prefect_command("worker", "start", "--pool", POOL, "--type", "process")
        child = Child(command, HEARTBEATS | dict(os.environ), self._log, cwd=self._folder, keep_orphans=True)
        for gone in [each for each in self._children if each.is_gone]:
            self._children.remove(gone)
            gone.stop()
        self._children.append(child)

    def settle_ended_runs(self, reason: str) -> None:
        """Gives a last state to each run whose process has ended without one, as soon as the server can take it."""
        self._find_runs()
        ended = [process for process in self._runs if not _is_alive(process)]
        going = {run_id for process, run_id in self._runs.items() if process not in ended}  # a retry has the same id
        for process in ended:
            with suppress(httpx.HTTPError):
                if self._runs[process] not in going:
                    mark_as_ended(self._client, self._runs[process], reason)
                del self._runs[process]

    def stop(self) -> None:
        """Asks the runs to stop, waits for them, and then ends the worker.

        Prefect's worker kills its runs when it ends, so it is suspended meanwhile. That also keeps it from taking more.
        """
        worker = self._children[-1].process
        try:
            _send(worker, signal.SIGSTOP)
            self._find_runs()
            for process in self._runs:
                _send(process, signal.SIGTERM)
            deadline = time.monotonic() + STOP_SECONDS
            while any(map(_is_alive, self._runs)) and time.monotonic() < deadline:
                time.sleep(0.2)
        finally:
            _send(worker, signal.SIGTERM)
            _send(worker, signal.SIGCONT)
            for child in self._children:
                child.stop()

    def _find_runs(self) -> None:
        with suppress(psutil.Error):
            for process in worker.children() if (worker := self._children[-1].process) else []:
                with suppress(psutil.Error, KeyError):
                    self._runs[process] = UUID(process.environ()["PREFECT__FLOW_RUN_ID"])


def mark_as_ended(client: SyncPrefectClient, run_id: UUID, reason: str) -> None:
    """Marks an active run as cancelled or crashed. Left Running, it would hold its slot and block the next night."""
    with suppress(ObjectNotFound):
        state = client.read_flow_run(run_id).state
        if state and state.is_cancelling():
            client.set_flow_run_state(run_id, Cancelled(), force=True)
        elif state and (state.is_pending() or state.is_running()):
            client.set_flow_run_state(run_id, Crashed(message=reason), force=True)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _send(process: psutil.Process | None, number: signal.Signals) -> None:
    if process:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
