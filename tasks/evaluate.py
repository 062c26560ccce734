"""Stage 5 scores the model and its baselines, by fine-tuning each on the labelled tasks."""

from pathlib import Path

from prefect import task

from bert_core.cluster.inputs import Input
from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.scores.answers import baseline_scores
from bert_core.settings import Settings
from bert_core.storage.store import Output
from bert_pipeline.evaluation import Evaluator, evaluate_given_model, warn_of_one_answer
from bert_pipeline.plan import keys
from bert_pipeline.plan.plan import Plan
from bert_pipeline.reports import stage_reports
from bert_pipeline.results import EvaluationResult
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Corpus, Scores, TrainedModel
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER
from tasks.runtime.artifacts import describe
from tasks.runtime.stage import end_as_cached, retried, stage
from training.jobs import UntrainedJob


@task(**retried())
@stage
def evaluate(model: TrainedModel, corpus: Corpus, plan: Plan) -> Scores:
    """Scores a pre-trained model, and then each baseline, on the tasks that came with the corpus."""
    assert model.samples
    evaluator = Evaluator.of_run(corpus, model.samples, plan)
    own, baselines = evaluator.score(model.output, "evaluate"), {}
    for number, (name, start) in enumerate(plan.baselines.items(), 1):
        try:
            baseline = start if start.folder else _untrained_model(model.samples.phases[0], plan)
            baselines[name] = baseline_scores(own, evaluator.score(baseline, f"evaluate-baseline-{number}"))
        except UserError as error:  # The run's own model must still be reported and backed up.
            warn(f"The baseline {name} is left out. {error}")
    scores = Scores(own, baselines)
    describe("evaluate", stage_reports.evaluate(scores.summary()))
    warn_of_one_answer(scores)
    return scores


@task(name="evaluate", **retried())
def evaluate_model(settings: Settings) -> EvaluationResult:
    """Scores the model that `model.init_from` names, outside any run."""
    result = evaluate_given_model(settings)
    describe("evaluate", stage_reports.evaluate(result))
    if not current_session().outputs_made:
        end_as_cached()
    return result


def _untrained_model(samples: Output, plan: Plan) -> Output:
    def make_job(folder: Path) -> UntrainedJob:
        return UntrainedJob(
            settings=plan.settings,
            start=plan.start,
            tokenizer=Input.of(samples, TOKENIZER),
            token_counts=Input.of(samples, TOKEN_COUNTS),
            folder=folder,
        )

    return current_session().run_job(keys.untrained_model(samples, plan), "model-untrained", make_job)
