"""`bert-pipeline check`."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_cli.server.embedded import require_server
from bert_core.errors import UserError
from bert_core.settings.options import resolve_settings
from bert_core.workspace import Workspace
from bert_pipeline.cluster import open_ray
from bert_pipeline.plan.check import Findings, check


def check_run(parameters: dict[str, Any], as_json: bool) -> None:
    findings, workspace = Findings(), Workspace.current()
    with showing_progress(workspace.log_file), findings.problems.noted(), workspace.in_use():
        settings = resolve_settings(**parameters)
        workspace = Workspace.current(settings.store)
        with _credentials(settings.credentials_block), closing(open_ray(settings, workspace)) as ray:
            findings = check(settings, workspace, ray, only_looks=True)
    is_unchanged = bool(findings.night and findings.night.is_unchanged)
    if as_json:
        summary.print_json(
            {
                "problems": list(findings.problems.found),
                "run": findings.plan and findings.plan.record.name,
                "unchanged": is_unchanged,
                "cached": findings.cached,
                "workers": findings.workers and findings.workers._asdict(),
                "estimates": findings.estimates and asdict(findings.estimates),
            }
        )
    else:
        rows = [("Nightly", "nothing is new since the last attempt")] if is_unchanged else findings.rows()
        summary.print_rows([*rows, ("Problems", str(len(findings.problems.found) or "none"))])
    findings.problems.raise_any()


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
    from tasks.credentials import credentials_from

    with credentials_from(block):
        yield
