"""The flow that scores any model, with no training."""

from prefect import flow, get_run_logger

import tasks
from bert_core.settings.options import EvaluationOptions, takes
from bert_pipeline.reports.closing_lines import closing_lines
from bert_pipeline.results import EvaluationResult


# It shares the main flow's name, so that its deployment is `bert-pipeline/evaluate`.
@flow(
    name="bert-pipeline", description="Fine-tunes a model on the tasks, and reports its scores.", persist_result=False
)
@takes(EvaluationOptions)
def evaluation(options: EvaluationOptions) -> EvaluationResult:
    """Scores the model and the baselines. Scores that a run has already taken are not taken again."""
    with tasks.session(options) as request:
        result = tasks.evaluate_model(request.settings)
        get_run_logger().info("%s", "\n".join(closing_lines(result)))
        return result
