"""`bert-pipeline evaluate` scores any model on the tasks. It needs no Prefect server."""

import signal

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_core import pause
from bert_core.settings.options import EvaluationOptions
from bert_pipeline.evaluation import evaluate_given_model
from bert_pipeline.plan.request import Request
from bert_pipeline.session import open_session


def print_scores(options: EvaluationOptions, as_json: bool) -> None:
    request = Request.of(options)
    with (
        pause.on_signal(signal.SIGUSR1),
        showing_progress(request.workspace.log_file),
        open_session(request.settings, request.workspace),
    ):
        result = evaluate_given_model(request.settings)
    summary.print_result(result, as_json)
