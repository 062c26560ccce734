"""Scores models on labelled tasks. A run, its baselines, the nightly gate and `evaluate` share the cached scores."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

from bert_core.cluster.inputs import Input
from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.scores.answers import baseline_scores
from bert_core.settings import Settings
from bert_core.settings.after_training import START, WORD_ORDER
from bert_core.storage.store import Output, Store
from bert_pipeline.plan import keys
from bert_pipeline.plan.plan import Plan
from bert_pipeline.plan.task_choice import Tasks, given_tasks, model_to_score, refuse_word_order
from bert_pipeline.reports.model_card import write_task_cards
from bert_pipeline.results import EvaluationResult
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Corpus, Samples, Scores
from corpus.labelled.glue_download import fetch_glue, public_origins
from corpus.labelled.task import Task, read_task
from corpus.labelled.word_order import word_order_task
from corpus.preprocess import TOKENIZER
from corpus.shards import HELDOUT_DOCUMENTS
from training.jobs import MODEL, EvaluateJob, Start


class Evaluator(NamedTuple):
    """Scores any model on one set of tasks. The tasks are read only if some scores are not cached."""

    settings: Settings
    task_digests: dict[str, str]
    read_task: Callable[[str], Task]

    @classmethod
    def of_run(cls, corpus: Corpus, samples: Samples, plan: Plan) -> Self:
        def read(name: str) -> Task:
            if name != WORD_ORDER:
                return read_task(corpus.output, name)
            first = samples.phases[0]
            return word_order_task(first.read(f"{HELDOUT_DOCUMENTS}/"), first.read_folder(TOKENIZER))

        return cls(plan.settings, keys.task_digests(corpus, samples, plan), read)

    def score(self, model: Output | Start, name: str) -> Output:
        """Scores a model from the store or from the user, and notes the scores in the run's record as `name`."""
        if isinstance(model, Output):
            model = Start(folder=Input.of(model, MODEL), digest=model.digest(f"{MODEL}/"))
        assert model.digest
        settings = self.settings

        def make_job(folder: Path) -> EvaluateJob:
            assert model.folder
            return EvaluateJob(
                settings=settings.evaluate,
                model=model.folder,
                tasks=list(map(self.read_task, self.task_digests)),
                folder=folder,
                use_gpu=settings.train.device != "cpu",
                in_fp32=settings.train.precision == "fp32",
                micro_batch_tokens=settings.train.micro_batch_tokens,
                speedups=settings.train.speedups,
            )

        spec = keys.evaluate(model.digest, self.task_digests, settings)
        has_several_parts = len(self.task_digests) * settings.evaluate.seeds > 1
        return current_session().run_job(spec, name, make_job, is_large=has_several_parts, resume=True)


def evaluate_given_model(settings: Settings) -> EvaluationResult:
    """Scores the model in `model.init_from` and the baselines. Every mistake is reported before any work is done."""
    workspace, names = current_session().workspace, settings.evaluate.baselines or []
    if START in names:
        raise UserError(f"Only a run knows its {START}. Give the baseline's Hub name or folder.")
    if not settings.evaluate.tasks:
        raise UserError("There is no task to evaluate on. Give --task.")
    refuse_word_order(given := given_tasks(settings))
    model = model_to_score(str(settings.model.init_from), workspace)
    baselines = {name: model_to_score(name, workspace) for name in names}

    tasks = {task.name: task for task in fetch_tasks(given, workspace.store)}
    evaluator = Evaluator(settings, {name: task.digest for name, task in tasks.items()}, tasks.__getitem__)
    own = evaluator.score(model, "evaluate")
    theirs = {
        name: baseline_scores(own, evaluator.score(each, "evaluate-baseline")) for name, each in baselines.items()
    }
    scores = Scores(own, theirs)
    write_task_cards(own, theirs, settings, run=None)
    warn_of_one_answer(scores)
    return scores.summary()


def fetch_tasks(given: Tasks, store: Store) -> list[Task]:
    return [task or fetch_glue(store, name, public_origins(name)) for name, task in given.items()]


def warn_of_one_answer(scores: Scores) -> None:
    for task, task_scores in scores.tasks.items():
        if warning := task_scores.one_answer_warning(task):
            warn(warning)
