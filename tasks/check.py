"""The flow's first task, which plans the run and refuses it if anything is known to be wrong."""

from prefect import task

from bert_core.backup.destinations import open_destination
from bert_core.backup.restore import restore_if_unfinished
from bert_core.errors import PipelineError
from bert_core.events import say, warn
from bert_pipeline.plan.check import check_request
from bert_pipeline.plan.plan import Plan
from bert_pipeline.plan.request import Request
from bert_pipeline.reports import stage_reports
from bert_pipeline.session import current_session
from tasks.runtime.artifacts import publish_markdown
from tasks.runtime.stage import retried
from tasks.runtime.withdrawal import stop_if_withdrawn


@task(**retried([1.0, 3.0]))  # The delays are short, because someone is waiting to hear whether the run has started.
def check(request: Request) -> Plan:
    """Checks the settings and the inputs, pins the sources, and estimates what the run will take."""
    stop_if_withdrawn()
    if request.settings.note:
        say(request.settings.note)
    found = check_request(request)
    found.problems.raise_any()
    assert found.plan
    if found.estimates:
        say(f"Expecting {found.estimates}")
        publish_markdown("check", stage_reports.check(found.rows()))
        _take_over_from_backup(found.plan)
    if found.workers and "balance" in found.cached:  # Training is next, so Ray can start while the flow gets there.
        current_session().ray.start()
    return found.plan


def _take_over_from_backup(plan: Plan) -> None:
    """Restores what another machine left of this run. Even the data stages need it, for its trained tokenizer."""
    if not plan.settings.backup.url:
        return
    try:
        restore_if_unfinished(current_session().workspace, open_destination(plan.backup_url), plan.record.name)
    except PipelineError as failure:
        if plan.needs("backup"):
            raise
        warn(f"{failure} So this run does not look for checkpoints there.")
