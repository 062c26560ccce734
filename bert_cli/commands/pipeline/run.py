"""`bert-pipeline run` calls the pipeline's flow, or the sweep's, in this process."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_cli.server.embedded import embedded_server, require_server
from bert_core import pause
from bert_core.errors import Paused, PipelineError, explained
from bert_core.events import say
from bert_core.settings.options import SweepOptions
from bert_core.storage.full_disk import naming_a_full_disk
from bert_core.workspace import Workspace
from bert_pipeline.plan.plan import refuse_early
from bert_pipeline.plan.request import Request
from bert_pipeline.plan.sweep import combinations_of
from bert_pipeline.results import RunResult, SweepResult


def run_flow(options: SweepOptions, as_json: bool) -> None:
    gc.set_threshold(50_000)  # by default, a fifth of the time that Prefect and torch take to import goes to collecting
    try:
        result = _run(options)
    except Exception as error:
        if as_json:
            status = "paused" if isinstance(error, Paused) else "failed"
            summary.print_json({"status": status, "error": str(explained(error) or error)})
        raise
    except KeyboardInterrupt:
        print("Stopped. The same command continues from here.", file=sys.stderr)
        raise
    summary.print_result(result, as_json)


def _run(options: SweepOptions) -> RunResult | SweepResult:
    runs = [each.options for each in combinations_of(options)] if options.sweep else [options]
    workspace = Workspace.current()
    with pause.on_signal(signal.SIGUSR1), naming_a_full_disk(workspace.home):
        for run in runs:  # the flow checks again, but only once a server is up
            refuse_early(Request.of(run))
        with showing_progress(workspace.log_file), _prefect_server(workspace):
            return _call_flow(options)


@contextmanager
def _prefect_server(workspace: Workspace) -> Iterator[None]:
    """Uses the server in PREFECT_API_URL, or else starts an embedded one."""
    if os.environ.get("PREFECT_API_URL"):
        require_server("Unset it to use an embedded one.")
        yield
        return
    say("Starting Prefect")
    with embedded_server(workspace, preload="flows.pipeline"):
        # Prefect is imported only now, since it reads its settings then.
        from bert_cli.server.heartbeats import watch_heartbeats

        watch_heartbeats()
        yield


def _call_flow(options: SweepOptions) -> RunResult | SweepResult:
    from prefect.logging.handlers import PrefectConsoleHandler

    from flows.pipeline import pipeline
    from flows.sweep import sweep
    from tasks.runtime.flow_log import flush_to_server
    from tasks.runtime.withdrawal import Withdrawn

    for handler in logging.getLogger().handlers:
        if isinstance(handler, PrefectConsoleHandler):  # the flow writes its log file itself
            handler.setLevel(logging.ERROR)
    given = {name: value for name, value in options.given().items() if name != "home"}  # The environment has that.
    try:
        result: RunResult | SweepResult = sweep(**given) if options.sweep else pipeline(**given)
    except Withdrawn as withdrawn:
        raise PipelineError(f"{withdrawn} The same command continues from here.") from None
    finally:
        flush_to_server()
    return result
