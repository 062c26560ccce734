"""The flow that runs the pipeline once for each combination of some settings, and ranks the runs."""

from prefect import flow, get_run_logger
from prefect.runtime import deployment

from bert_core.errors import Paused, PipelineError
from bert_core.events import say, warn
from bert_core.settings.options import Combination, SweepOptions, takes
from bert_pipeline.plan.local_checks import require_absolute_paths
from bert_pipeline.reports import stage_reports
from bert_pipeline.reports.closing_lines import closing_lines
from bert_pipeline.results import SweepResult, SweepRow
from flows.pipeline import pipeline
from tasks.runtime.artifacts import publish_markdown
from tasks.runtime.logs import hide_own_tracebacks
from tasks.runtime.parameters import forget_credentials
from tasks.runtime.withdrawal import stop_if_withdrawn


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
    combinations = options.combinations()
    if deployment.id:
        for combination in combinations:
            require_absolute_paths(combination.options.settings(), options.home)

    rows, failures = [], []
    for number, combination in enumerate(combinations, 1):
        stop_if_withdrawn()
        say(f"Run {number} of {len(combinations)}: {_listed(combination)}")
        try:
            rows.append(SweepRow(settings=combination.values, result=pipeline(**combination.options.given())))
        except Paused:
            raise
        except PipelineError as failure:  # A rate that diverges is one of a sweep's findings, so the sweep goes on.
            warn(f"The run with {_listed(combination)} failed. {failure}")
            rows.append(SweepRow(settings=combination.values, error=str(failure)))
            failures.append(failure)
    if len(failures) == len(rows):
        raise failures[0]

    result = SweepResult.ranked(rows)
    publish_markdown("sweep", stage_reports.sweep(result))
    get_run_logger().info("%s", "\n".join(closing_lines(result)))
    return result


def _listed(combination: Combination) -> str:
    return ", ".join(f"{name}={value}" for name, value in combination.values.items())
