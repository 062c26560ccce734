"""What the main flow does differently on a nightly run."""

from collections.abc import Callable
from typing import cast

from prefect.states import Completed

import tasks
from bert_core.errors import Diverged
from bert_core.events import say
from bert_core.files import locked
from bert_core.storage.recorder import RunRecorder
from bert_pipeline.nightly.gate_report import gate_report
from bert_pipeline.nightly.model_line import ModelLine
from bert_pipeline.plan.plan import Plan
from bert_pipeline.plan.request import Request
from bert_pipeline.results import RunResult
from flows.recording import recorded, run_result
from tasks.runtime.artifacts import describe, name_flow_run
from tasks.runtime.stage import retried


def run_night(request: Request, run_stages: Callable[[Plan], RunResult]) -> RunResult:
    """Runs the stages if anything is new. The flow run's final state is named Unchanged, Promoted or Rejected."""

    def run_or_reject(plan: Plan) -> RunResult:
        try:
            return run_stages(plan)
        except Diverged as divergence:  # Without an entry in the history, every night would try the same again.
            assert plan.night
            attempt = plan.night.attempt(plan.record, [str(divergence).rstrip(".")])
            describe("gate", gate_report(attempt, [], None))
            return run_result(plan, attempt=tasks.promote(attempt, None, plan))

    with locked(request.workspace.models / ModelLine.name_of(request.settings)):  # The nights of a line take turns.
        plan = tasks.check.with_options(**retried())(request)  # Nobody waits for a night, so it retries for longer.
        if plan.night and plan.night.is_unchanged:
            say("Nothing is new since the last attempt, so there is nothing to do.")
            name_flow_run(plan.record.name)
            RunRecorder(request.workspace.runs, plan.record).release_pins()
            result = run_result(plan)
        else:
            result = recorded(plan, run_or_reject)

    night = result.nightly
    assert night
    latest = f"The latest model is {night.latest_run or 'still to come'}."
    message = "; ".join(night.reasons) or " ".join([latest, *night.notes])
    # Prefect gives the flow run this state, and gives the flow's caller the state's data.
    return cast(RunResult, Completed(name=night.outcome.capitalize(), message=message, data=result))
