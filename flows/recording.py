"""Keeps a run's record while its stages work, repairs damaged outputs, and puts the run's result together."""

from collections.abc import Callable

from prefect import get_run_logger
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from bert_core.errors import DamagedOutput
from bert_core.events import warn
from bert_core.results.training import LoaderTiming
from bert_core.settings import STAGES
from bert_core.storage.record import HTML_REPORT, REPORT
from bert_pipeline.nightly.model_line import Attempt
from bert_pipeline.plan.plan import Plan
from bert_pipeline.reports import stage_reports
from bert_pipeline.reports.closing_lines import closing_lines
from bert_pipeline.reports.model_card import CARD
from bert_pipeline.results import RunResult, StageSummary
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Report, Scores, Shards, TrainedModel
from bert_pipeline.tracking import tracking
from tasks.runtime.artifacts import name_flow_run, publish_markdown
from training.jobs import MODEL

MAX_REPAIRS = 5


def recorded(plan: Plan, run_stages: Callable[[Plan], RunResult]) -> RunResult:
    """Runs the stages as the run that the plan names, and ends the log with the verdict and the paths.

    If a stage finds a file damaged, the stages start again from the first, and only the damaged output is rebuilt.
    """
    name_flow_run(plan.record.alias or plan.record.name)
    repairing = Retrying(
        retry=retry_if_exception_type(DamagedOutput),
        stop=stop_after_attempt(1 + MAX_REPAIRS),
        before_sleep=_warn_of_damage,
        reraise=True,
    )
    session = current_session()
    with session.recording(plan.record), tracking(plan.record, plan.settings, session.workspace) as tracked:
        result = repairing(run_stages, plan)
        tracked.note_result(result)
    if result.verdict:
        publish_markdown("verdict", stage_reports.verdict(result))
    get_run_logger().info("%s", "\n".join(closing_lines(result)))
    return result


def run_result(
    plan: Plan,
    shards: Shards | None = None,
    model: TrainedModel | None = None,
    scores: Scores | None = None,
    report: Report | None = None,
    attempt: Attempt | None = None,
    timing: LoaderTiming | None = None,
) -> RunResult:
    session = current_session()
    folder = session.workspace.runs / plan.record.name
    files = {"report": folder / REPORT, "report_html": folder / HTML_REPORT, "card": folder / CARD}
    if model and session.store.url:
        model.output.read_folder(MODEL)  # The result names a folder on this machine, so the model is fetched.
    return RunResult(
        run=plan.record.name,
        name=session.recorder.record.alias if session.recorder else None,
        verdict=report.verdict if report else None,
        model=model.output.folder / MODEL if model else None,
        emitted=shards.emitted_location if shards else None,
        **{name: file for name, file in files.items() if file.exists()},
        log=session.workspace.log_file,
        stages={stage: session.stages.get(stage, StageSummary(skipped=True)) for stage in STAGES},
        training=model.metrics if model else None,
        evaluation=scores.summary() if scores else None,
        loader=timing,
        nightly=plan.night.summary(attempt) if plan.night else None,
        inputs=report.inputs if report else {},
    )


def _warn_of_damage(state: RetryCallState) -> None:
    assert state.outcome
    warn(f"{state.outcome.exception()}. Going back to the stage that makes it.")
