"""`bert-pipeline run`."""

import os
import signal
import sys
from contextlib import ExitStack
from typing import Any

from bert_cli import summary
from bert_cli.server import embedded_server, require_server
from bert_cli.terminal import showing_progress
from bert_core import pause
from bert_core.errors import Paused, PipelineError
from bert_core.events import say
from bert_core.options import resolve_settings
from bert_core.workspace import Workspace
from tasks.plan import refuse_early


def run_flow(parameters: dict[str, Any], as_json: bool) -> None:
    try:
        result = _run(parameters)
    except PipelineError as error:
        if as_json:
            summary.print_json({"status": "paused" if isinstance(error, Paused) else "failed", "error": str(error)})
        raise
    except KeyboardInterrupt:
        print("Stopped. The same command continues from here.", file=sys.stderr)
        raise
    (summary.print_json if as_json else summary.print_run)(result)


def _run(parameters: dict[str, Any]) -> dict[str, Any]:
    signal.signal(signal.SIGUSR1, lambda number, frame: pause.requested.set())
    settings, workspace = resolve_settings(**parameters), Workspace.current()
    refuse_early(settings, workspace)  # the flow checks again, but only once a server is up
    with showing_progress(workspace.log_file), ExitStack() as stack:
        if api_url := os.environ.get("PREFECT_API_URL"):
            require_server(api_url)
        else:
            say("Starting Prefect")
            stack.enter_context(embedded_server(workspace))
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "ERROR"  # the flow writes its log file itself

        # Prefect reads its settings when it is imported.
        from flows.pipeline import pipeline
        from tasks.logs import flush_to_server

        stack.callback(flush_to_server)
        result: Any = pipeline(**parameters)
        return dict(result)
