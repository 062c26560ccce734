"""Stops a flow run that was deleted or cancelled on the Prefect server.

Prefect itself tells a running flow nothing of a deletion. It passes on a cancel only through the worker that started
the flow, and there is none under `bert-pipeline run`, or after that worker has died.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.exceptions import Abort, ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Running

from bert_core.events import warn

LOOK_SECONDS = 5
DELETED = "The flow run was deleted on the Prefect server."
CANCELLED = "The flow run was cancelled."
SILENT = "The run has stopped sending heartbeats. Start it again to continue it."
"""The message of the state that the server gives a run whose process it takes for dead."""


class Withdrawn(Abort):
    """The flow run was deleted or cancelled. Like Ctrl-C, this is never retried, and training saves a checkpoint."""


def stop_if_withdrawn() -> None:
    """Raises Withdrawn if the flow run is no longer wanted, so that such a run is never backed up or promoted."""
    with get_client(sync_client=True) as client:
        if reason := _reason_to_stop(client, UUID(flow_run.id)):
            raise Withdrawn(reason)


@contextmanager
def stopping_when_withdrawn() -> Iterator[None]:
    """Interrupts the block if the flow run is withdrawn. A sweep and its current run stop each other."""
    run_id = UUID(flow_run.id)
    with get_client(sync_client=True) as client:
        try:
            with _interrupted_when_withdrawn(client, run_id):
                yield
        except Withdrawn as withdrawn:
            warn(str(withdrawn))
            with suppress(ObjectNotFound):
                client.set_flow_run_state(run_id, Cancelled(message=str(withdrawn)), force=True)
            raise


@contextmanager
def _interrupted_when_withdrawn(client: SyncPrefectClient, run_id: UUID) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # No signal reaches it, so it stops at its next task.
        yield
        return
    reason, is_over = None, threading.Event()

    def watch() -> None:
        nonlocal reason
        with suppress(RuntimeError):  # The flow has ended during a request, and closed the client.
            while not is_over.wait(LOOK_SECONDS):
                if (reason := _reason_to_stop(client, run_id)) and not is_over.is_set():
                    signal.pthread_kill(main_thread, signal.SIGUSR2)

    def interrupt(number: int, frame: FrameType | None) -> None:
        is_stopping = not isinstance(sys.exception(), Exception | None)
        if reason and not is_stopping and not is_over.is_set():
            raise Withdrawn(reason)
        if not reason and callable(callers_handler):  # The signal may be for the flow that called this one.
            callers_handler(number, frame)

    main_thread = threading.get_ident()
    callers_handler = signal.signal(signal.SIGUSR2, interrupt)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
        if not reason:  # Otherwise a signal may still be on its way, and would kill the process.
            signal.signal(signal.SIGUSR2, callers_handler)


def _reason_to_stop(client: SyncPrefectClient, run_id: UUID) -> str | None:
    """Searches for the flow run instead of reading it, since a proxy may answer 404 while the server is away."""
    with suppress(httpx.HTTPError):
        if not (found := client.read_flow_runs(flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=[run_id])))):
            return DELETED
        if (state := found[0].state) and (state.is_cancelling() or state.is_cancelled()):
            return CANCELLED
        if state and state.is_crashed() and state.message == SILENT:  # The server was away, or the machine was asleep.
            client.set_flow_run_state(run_id, Running(), force=True)
    return None
