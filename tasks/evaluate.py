"""Stage 5: fine-tuning on the tasks, of the run's model and of its baselines."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.scores.answers import baseline_scores
from bert_core.scores.wording import one_answer_warning
from bert_core.storage.store import Output
from bert_pipeline.reports import markdown as report
from bert_pipeline.scoring import handed_over, produce_scores
from corpus.labelled.same_document import SAME_DOCUMENT, same_document_task
from corpus.labelled.task import Task, read_task
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER
from corpus.shards import HELDOUT_DOCUMENTS
from tasks.run import Run, StageResult
from training.jobs import MODEL, Start, UntrainedJob

BASELINE, UNTRAINED = "evaluate-baseline-", "model-untrained"


def evaluate(run: Run) -> None:
    if not run.plan.tasks or run.settings.train.mode == "finetune":  # that scores as it trains
        return
    own = evaluate_model(run, run.outputs["train"], "evaluate")
    for number, (name, model) in enumerate(run.plan.baselines.items(), 1):
        try:
            run.baselines[name] = baseline_scores(own, _evaluate_baseline(run, model, f"{BASELINE}{number}"))
        except UserError as error:  # the run's own model must still be reported and backed up
            warn(f"The baseline {name} is left out. {error}")
    count_baselines_work(run.stages)
    run.describe("evaluate", report.evaluate(own.counters, run.baselines))
    for warning in filter(None, (one_answer_warning(*each) for each in own.counters.items())):
        warn(warning)


def evaluate_model(run: Run, trained: Output, name: str) -> Output:
    return _scores(run, trained.digest(f"{MODEL}/"), partial(run.handover.folder, trained, MODEL), name)


def count_baselines_work(stages: dict[str, StageResult]) -> None:
    """The stage takes as long as all its parts, and is cached only if they all are."""
    stage = stages["evaluate"]
    for name in [name for name in stages if name.startswith((BASELINE, UNTRAINED))]:
        part = stages.pop(name)
        stage.cached &= part.cached
        stage.seconds = round(stage.seconds + part.seconds, 2)


def _evaluate_baseline(run: Run, model: Start, name: str) -> Output:
    if model.digest:
        return _scores(run, model.digest, partial(handed_over, model, run.store, run.ray), name)
    samples = run.outputs["preprocess"]

    def job(folder: Path) -> UntrainedJob:
        tokenizer, (counts,) = run.handover.folder(samples, TOKENIZER), run.handover.files(samples, TOKEN_COUNTS)
        return UntrainedJob(
            settings=run.settings, start=run.plan.start, tokenizer=tokenizer, token_counts=counts, folder=folder
        )

    function = "training.export.huggingface:export_untrained"
    return evaluate_model(run, run.job_stage(run.specs.untrained(), function, job, name=UNTRAINED), name)


def _scores(run: Run, digest: str, model: Callable[[], Path], name: str) -> Output:
    def produce() -> None:
        produce_scores(spec, model(), [_task(run, task) for task in run.plan.tasks], run.settings, run.store, run.ray)

    return run.stage(spec := run.specs.evaluate(digest), produce, name)


def _task(run: Run, name: str) -> Task:
    if name != SAME_DOCUMENT:
        return read_task(run.outputs["download"], name)
    samples = run.outputs["preprocess"]
    return same_document_task(samples.read(f"{HELDOUT_DOCUMENTS}/"), samples.read_folder(TOKENIZER))
