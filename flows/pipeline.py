"""The main flow: download, preprocess, balance, train, evaluate and back up."""

from copy import copy

from prefect import flow

import tasks
from bert_core.settings.options import RunOptions, takes
from bert_pipeline.plan.plan import Plan
from bert_pipeline.results import RunResult
from flows.nightly import run_night
from flows.recording import recorded, run_result


@flow(
    name="bert-pipeline",
    description="Turns raw text into a trained, evaluated and backed-up BERT.",
    persist_result=False,
)
@takes(RunOptions)
def pipeline(options: RunOptions) -> RunResult:
    """Runs the stages that are not cached, and returns what the run made."""
    with tasks.session(options) as request:
        if request.settings.nightly:
            return run_night(request, run_stages)
        return recorded(tasks.check(request), run_stages)


def run_stages(plan: Plan) -> RunResult:
    """Calls each stage that the plan needs. A stage that it does not need gives None."""
    corpus = tasks.download(plan)
    plan, settings = copy(plan), plan.settings  # With a copy, the UI draws no edge from check to every later task.
    samples = tasks.preprocess(corpus, plan) if plan.needs("preprocess") else None
    shards = tasks.balance(samples, settings) if samples and plan.needs("balance") else None
    if shards and settings.only_times_loader and settings.reaches("train"):
        return run_result(plan, shards, timing=tasks.time_loader(shards, settings.train))
    if not plan.needs("train"):
        return run_result(plan, shards)

    model = tasks.train(shards or corpus, plan)
    scores = tasks.evaluate(model, corpus, plan) if plan.needs("evaluate") else None
    attempt = tasks.gate(model, scores, corpus, plan) if plan.night else None
    report = tasks.report(model, scores, attempt, plan)
    saved = tasks.backup(report, plan) if plan.needs("backup") else None
    attempt = tasks.promote(attempt, saved, plan) if attempt else None
    return run_result(plan, shards, model, scores, report, attempt)
