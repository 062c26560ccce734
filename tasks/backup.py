"""Stage 6 copies the run to S3 or to a folder. The destination can change, so it is looked at on every run."""

import time

from prefect import task

from bert_core.backup.destinations import open_destination
from bert_core.backup.save import SavedBackup, back_up
from bert_core.events import say
from bert_pipeline.plan.plan import Plan
from bert_pipeline.reports import stage_reports
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Report
from tasks.runtime.artifacts import publish_markdown
from tasks.runtime.stage import OUTAGE_DELAYS, retried
from tasks.runtime.withdrawal import stop_if_withdrawn


@task(**retried(OUTAGE_DELAYS))
def backup(report: Report, plan: Plan) -> SavedBackup:
    """Sends the run's model, checkpoints, tokenizer, scores and reports, as far as the destination lacks them."""
    stop_if_withdrawn()
    session, started = current_session(), time.monotonic()
    if not plan.settings.backup.url:
        say(f"No --backup was given, so the backup goes to a folder on this machine: {plan.backup_url}")
    session.keep_log()
    saved = back_up(session.workspace, report.folder.name, open_destination(plan.backup_url))
    session.note_stage("backup", time.monotonic() - started, saved.url, cached=not saved.changed)
    publish_markdown("backup", stage_reports.backup(saved))
    return saved
