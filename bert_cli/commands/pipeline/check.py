"""`bert-pipeline check` reports a run's problems, what is cached and what the rest will take. It does no work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_cli.server.embedded import require_server
from bert_core.errors import UserError
from bert_core.settings.options import RunOptions
from bert_core.workspace import Workspace
from bert_pipeline.plan.check import CheckResult, check_request
from bert_pipeline.plan.request import Request
from bert_pipeline.session import open_session


def check_run(options: RunOptions, as_json: bool) -> None:
    found = CheckResult()
    with showing_progress(Workspace.current().log_file), found.problems.noted():
        request = Request.of(options)
        with _credentials(request.settings.credentials_block), open_session(request.settings, request.workspace):
            found = check_request(request, dry_run=True)
    is_unchanged = bool(found.plan and found.plan.night and found.plan.night.is_unchanged)
    if as_json:
        summary.print_json(
            {
                "problems": list(found.problems.found),
                "run": found.plan and found.plan.record.name,
                "unchanged": is_unchanged,
                "cached": found.cached,
                "workers": found.workers and found.workers._asdict(),
                "estimates": found.estimates and asdict(found.estimates),
            }
        )
    else:
        rows = [("Nightly", "nothing is new since the last attempt")] if is_unchanged else found.rows()
        summary.print_rows([*rows, ("Problems", str(len(found.problems.found) or "none"))])
    found.problems.raise_any()


@contextmanager
def _credentials(block: str | None) -> Iterator[None]:
    """Takes the credentials that the run would take. Prefect is slow to import, so only a block brings it in."""
    if not block:
        yield
        return
    way_out = 'For the server of `up`, eval "$(bert-pipeline env)".'
    if not os.environ.get("PREFECT_API_URL"):
        raise UserError(f"To read the block {block}, `check` needs its server in PREFECT_API_URL. {way_out}")
    require_server(way_out)
    from tasks.runtime.credentials import credentials_from

    with credentials_from(block):
        yield
