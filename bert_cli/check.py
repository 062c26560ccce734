"""`bert-pipeline check`."""

from contextlib import closing
from dataclasses import asdict
from typing import Any

from bert_cli import summary
from bert_cli.terminal import showing_progress
from bert_core.options import resolve_settings
from bert_core.workspace import Workspace
from tasks.check import Findings, check
from tasks.cluster import open_ray


def check_run(parameters: dict[str, Any], as_json: bool) -> None:
    findings, workspace = Findings(), Workspace.current()
    with showing_progress(workspace.log_file), findings.problems.noted(), workspace.in_use():
        settings = resolve_settings(**parameters)
        workspace = Workspace.current(settings.store)
        with closing(open_ray(settings, workspace)) as ray:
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
