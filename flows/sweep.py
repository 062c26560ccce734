"""The flow that runs the pipeline once for each combination of some settings, and ranks the runs."""

import logging

from prefect import flow, get_run_logger
from prefect.runtime import deployment

from bert_core.errors import Paused
from bert_core.events import Notice, emit
from bert_core.settings.options import SweepOptions, takes
from bert_pipeline.plan.local_checks import require_absolute_paths
from bert_pipeline.plan.sweep import Combination, combinations_of
from bert_pipeline.reports import stage_reports
from bert_pipeline.reports.closing_lines import closing_lines
from bert_pipeline.results import SweepResult, SweepRow
from corpus.sources.resolve import sharing_pins
from flows.pipeline import pipeline
from tasks.runtime.artifacts import publish_markdown
from tasks.runtime.flow_log import hide_own_tracebacks
from tasks.runtime.redaction import forget_credentials
from tasks.runtime.withdrawal import stop_if_withdrawn, stopping_when_withdrawn


@flow(
    name="bert-pipeline",
    description="Makes one run for each combination of settings, and ranks them.",
    persist_result=False,
)
@takes(SweepOptions)
def sweep(options: SweepOptions) -> SweepResult:
    """Makes the runs one after the other, as subflows. They share every stage whose settings they have in common."""
    hide_own_tracebacks()
    forget_credentials()
    combinations = combinations_of(options)
    if deployment.id:
        for combination in combinations:
            require_absolute_paths(combination.options.settings(), options.home)

    with stopping_when_withdrawn(), sharing_pins():
        result = SweepResult.ranked(_run_each(combinations))
    publish_markdown("sweep", stage_reports.sweep(result))
    get_run_logger().info("%s", "\n".join(closing_lines(result)))
    return result


def _run_each(combinations: list[Combination]) -> list[SweepRow]:
    """Goes on after a failed run, since a rate that diverges is one of a sweep's findings. It fails if all do."""
    rows, failures = [], []
    for number, combination in enumerate(combinations, 1):
        stop_if_withdrawn()
        _tell(f"Run {number} of {len(combinations)}: {combination}")
        try:
            rows.append(SweepRow(settings=combination.values, result=pipeline(**combination.options.given())))
        except Paused:
            raise
        except Exception as failure:
            _tell(f"The run with {combination} failed. {failure}", warning=True)
            rows.append(SweepRow(settings=combination.values, error=str(failure)))
            failures.append(failure)
    if len(failures) == len(rows):
        raise failures[0]
    return rows


def _tell(text: str, *, warning: bool = False) -> None:
    """Writes to the terminal and to the sweep's log. A listener for that log would also hear all the sweep's runs."""
    emit(Notice(text=text, warning=warning))
    get_run_logger().log(logging.WARNING if warning else logging.INFO, "%s", text)
