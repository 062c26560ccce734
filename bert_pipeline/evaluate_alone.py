"""The evaluation stage for any model, with the keys that it has in a whole run. It needs no Prefect."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.scores.answers import baseline_scores
from bert_core.scores.wording import one_answer_warning
from bert_core.settings import Settings
from bert_core.storage.store import Output, Spec
from bert_core.workspace import Workspace
from bert_pipeline.cluster import open_ray
from bert_pipeline.plan.task_choice import START, foreign_model, given_tasks
from bert_pipeline.scoring import fetch_tasks, handed_over, kept_models, produce_scores, scores_spec
from corpus.labelled.task import Task
from training.jobs import Start

Stage = Callable[[str, Spec, Callable[[], object]], Output]
"""Gives the output of a spec, by way of the function that produces it if need be."""


class Evaluation:
    """Made without any work on the model, so that a mistake is reported at once."""

    def __init__(self, model: str, settings: Settings, workspace: Workspace) -> None:
        self.settings, self.workspace = settings, workspace
        baselines = settings.evaluate.baselines or []
        if START in baselines:
            raise UserError(f"Only a run knows its {START}. Give the baseline's Hub name or folder.")
        if not settings.evaluate.tasks:
            raise UserError("There is no task to evaluate on. Give --task.")
        self.given = given_tasks(settings)
        self.model = foreign_model(model, workspace.store)
        self.baselines = {name: foreign_model(name, workspace.store) for name in baselines}

    def fetch_tasks(self) -> list[Task]:
        return fetch_tasks(self.given, self.workspace.store)

    def result(self, tasks: list[Task], stage: Stage) -> dict[str, Any]:
        settings, store = self.settings, self.workspace.store

        def scores(name: str, model: Start) -> Output:
            spec = scores_spec(settings, model.digest or "", {task.name: task.digest for task in tasks})
            return stage(name, spec, partial(produce, spec, model))

        def produce(spec: Spec, model: Start) -> None:
            produce_scores(spec, handed_over(model, store, ray), tasks, settings, store, ray)

        with self.workspace.in_use(), closing(open_ray(settings, self.workspace)) as ray:
            own = scores("evaluate", self.model)
            baselines = {
                name: baseline_scores(own, scores(f"evaluate-baseline-{number}", model))
                for number, (name, model) in enumerate(self.baselines.items(), 1)
            }
        for warning in filter(None, (one_answer_warning(*each) for each in own.counters.items())):
            warn(warning)
        return {"tasks": own.counters, "baselines": baselines, "fine_tuned": kept_models(own)}
