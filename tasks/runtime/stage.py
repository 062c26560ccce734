"""What all our Prefect tasks have in common: how they are retried, and how a stage is timed and shown as cached."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import State, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run
from prefect.transactions import Transaction, get_transaction

from bert_core.errors import TransientError
from bert_core.events import warn
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import StageResult
from tasks.runtime.withdrawal import stop_if_withdrawn

RETRY_DELAYS = [1.0, 5.0, 25.0]
OUTAGE_DELAYS = [*RETRY_DELAYS, *[60.0] * 30]
"""Once a model is trained, it is worth waiting half an hour for S3 to come back."""

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", bound=StageResult)


def retried(delays: list[float] = RETRY_DELAYS) -> dict[str, Any]:
    """Returns the options of a `@task` that is retried after these delays, on transient errors only.

    Prefect's own cache is off, because only the store can tell whether a cached output's files are still whole.
    """

    def should_retry(task: Any, attempt: Any, state: State[Any]) -> bool:
        if isinstance(state.data, TransientError) and attempt.run_count <= len(delays):
            warn(f"{state.data} Trying again in {delays[attempt.run_count - 1]:.0f} s.")
        return isinstance(state.data, TransientError)

    return {
        "retries": len(delays),
        "retry_delay_seconds": delays,
        "retry_condition_fn": should_retry,
        "cache_policy": NO_CACHE,
        "persist_result": False,
        "task_run_name": lambda: task_run.task_name,
    }


def stage(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Times a stage's task, which ends in the state Cached if the store already had all its outputs."""

    @wraps(function)
    def run_stage(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        stop_if_withdrawn()
        session, started, location = current_session(), time.monotonic(), None
        made_before = session.outputs_made
        try:
            result = function(*args, **kwargs)
            location = result.output.location
        finally:
            cached = session.outputs_made == made_before
            session.note_stage(function.__name__, time.monotonic() - started, location, cached=cached)
        if (summary := session.stages[function.__name__]).cached:
            end_as_cached()
        get_run_logger().info("%s: %s", function.__name__, "cached" if summary.cached else f"{summary.seconds:.0f} s")
        return result

    return run_stage


def end_as_cached() -> None:
    """Has the running task end in the state Cached, which Prefect gives a task whose transaction is committed."""
    if isinstance(transaction := get_transaction(), Transaction):
        transaction.commit()
