"""`bert-pipeline run`."""

import os
import signal
import sys
from contextlib import ExitStack
from typing import Any

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_cli.server.embedded import embedded_server, require_server
from bert_core import pause
from bert_core.errors import Paused, PipelineError, explained
from bert_core.events import say
from bert_core.settings.options import resolve_settings
from bert_core.storage.disk import naming_a_full_disk
from bert_core.workspace import Workspace
from bert_pipeline.plan.plan import refuse_early


def run_flow(parameters: dict[str, Any], as_json: bool) -> None:
    try:
        result = _run(parameters)
    except Exception as error:
        if as_json:
            status = "paused" if isinstance(error, Paused) else "failed"
            summary.print_json({"status": status, "error": str(explained(error) or error)})
        raise
    except KeyboardInterrupt:
        print("Stopped. The same command continues from here.", file=sys.stderr)
        raise
    (summary.print_json if as_json else summary.print_run)(result)


def _run(parameters: dict[str, Any]) -> dict[str, Any]:
    signal.signal(signal.SIGUSR1, lambda number, frame: pause.requested.set())
    settings, workspace = resolve_settings(**parameters), Workspace.current()
    with naming_a_full_disk(workspace.home):
        refuse_early(settings, workspace)  # the flow checks again, but only once a server is up
        with showing_progress(workspace.log_file), ExitStack() as stack:
            if is_embedded := not os.environ.get("PREFECT_API_URL"):
                say("Starting Prefect")
                stack.enter_context(embedded_server(workspace))
            os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "ERROR"  # the flow writes its log file itself
            return _call_flow(parameters, is_embedded)


def _call_flow(parameters: dict[str, Any], is_embedded: bool) -> dict[str, Any]:
    # Prefect reads its settings when it is imported.
    from prefect import get_client

    from bert_cli.server.deploy import watch_heartbeats
    from flows.pipeline import pipeline
    from tasks.logs import flush_to_server
    from tasks.withdrawal import Withdrawn

    if is_embedded:
        with get_client(sync_client=True) as client:
            watch_heartbeats(client)
    else:
        require_server("Unset it to use an embedded one.")
    try:
        result: Any = pipeline(**parameters)
    except Withdrawn as withdrawn:
        raise PipelineError(f"{withdrawn} The same command continues from here.") from None
    finally:
        flush_to_server()
    return dict(result)
