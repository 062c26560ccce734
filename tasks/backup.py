"""Stage 6: the run goes to S3 or a folder. It acts on the outside world, so it looks there on every run."""

import time

from bert_core.backup.destinations import open_destination
from bert_core.backup.save import back_up
from bert_core.events import say
from bert_pipeline.reports import markdown as report
from tasks.artifacts import publish_markdown
from tasks.chain import OUTAGE_DELAYS
from tasks.run import Run


def backup(run: Run) -> None:
    started = time.monotonic()
    if not run.settings.backup.url:
        say(f"No --backup was given, so the backup goes to a folder on this machine: {run.plan.backup_url}")
    run.keep_log()
    counters = run.chain.task(
        "backup", lambda: back_up(run.workspace, run.record.name, open_destination(run.plan.backup_url)), OUTAGE_DELAYS
    )
    run.finish_stage("backup", not counters["changed"], started, counters["url"])
    publish_markdown("backup", report.backup(counters))
