"""Sends notices and progress to Prefect's log, and that log to a file."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from prefect import get_run_logger
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker, PrefectConsoleHandler
from prefect.runtime import flow_run

from bert_core.errors import PipelineError
from bert_core.events import Event, Notice, Progress, listening

PROGRESS_INTERVAL_SECONDS = 30
LINE = "%(asctime)s %(levelname)s %(task_run_name)s: %(message)s"
LOGGERS = ("prefect.flow_runs", "prefect.task_runs")


def hide_own_tracebacks() -> None:
    """Has Prefect log our own errors as one message.

    The filter is never removed, because Prefect logs a failure after the flow has returned.
    """
    for name in LOGGERS:
        logging.getLogger(name).addFilter(_without_traceback)


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], PipelineError):
        record.msg, record.args, record.exc_info = str(record.exc_info[1]), (), None
    return True


def _survive_broken_pipe() -> None:
    """Keeps the run alive if its Prefect worker dies. Rich would end the process once its pipe to the worker broke."""

    def write_to_nowhere() -> None:
        with Path(os.devnull).open("wb") as nowhere:
            for descriptor in (1, 2):
                os.dup2(nowhere.fileno(), descriptor)

    for handler in logging.getLogger().handlers:
        if isinstance(handler, PrefectConsoleHandler):
            handler.console.on_broken_pipe = write_to_nowhere  # type: ignore[method-assign]


@contextmanager
def logging_to(file: Path) -> Iterator[None]:
    """Logs the events inside the block to the flow run, and copies that flow run's log to `file`."""
    _survive_broken_pipe()
    run_id = flow_run.id
    logged_at = time.monotonic()

    def log(event: Event) -> None:
        nonlocal logged_at
        if isinstance(event, Notice):
            get_run_logger().log(logging.WARNING if event.warning else logging.INFO, "%s", event.text)
        elif isinstance(event, Progress) and time.monotonic() - logged_at > PROGRESS_INTERVAL_SECONDS:
            logged_at = time.monotonic()
            get_run_logger().info("%s", event)

    handler = logging.FileHandler(file, encoding="utf-8")
    handler.setFormatter(logging.Formatter(LINE, defaults={"task_run_name": "flow"}))
    handler.addFilter(lambda record: getattr(record, "flow_run_id", None) == run_id)
    with ExitStack() as stack:
        stack.callback(_close, handler)
        for logger in map(logging.getLogger, LOGGERS):
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        stack.enter_context(listening(log))
        yield


def _close(handler: logging.Handler) -> None:
    with suppress(OSError):  # On a full disk the log's last lines are lost, and the run's own outcome still counts.
        handler.close()


def flush_to_server() -> None:
    """Sends the waiting logs and task states now. At exit, Prefect would wait for a server that is already gone."""
    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)
