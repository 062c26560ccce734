"""The flow's evaluation stage alone, for any model."""

from typing import Any

from prefect import flow
from prefect.runtime import deployment

from bert_core.settings.options import HELP, resolve_settings
from bert_core.workspace import Workspace
from bert_pipeline.evaluate_alone import Evaluation
from bert_pipeline.plan.local_checks import require_absolute_paths
from bert_pipeline.reports import markdown as report
from tasks.artifacts import publish_markdown
from tasks.chain import Chain
from tasks.credentials import credentials_from
from tasks.flow_run import running_flow


def evaluate_model(
    model: str,
    recipe: str = "adapt",  # as the `evaluate` command: it leaves those settings at their defaults
    mrpc: str | None = "",
    ray_address: str | None = "",
    set: list[str] | str | None = "",
    task: list[str] | str | None = "",
    baseline: list[str] | str | None = "",
) -> dict[str, Any]:
    with running_flow(dict(locals())):
        options = {"mrpc": mrpc, "ray_address": ray_address, "task": task, "baseline": baseline}
        settings = resolve_settings(recipe, set, init_from=model, **options)
        if deployment.id:
            require_absolute_paths(settings)
        with credentials_from(settings.credentials_block):
            chain = Chain(workspace := Workspace.current(settings.store))
            evaluation = chain.task("check", lambda: Evaluation(model, settings, workspace))
            result = evaluation.result(chain.task("download", evaluation.fetch_tasks), chain.cached_task)
        publish_markdown("evaluate", report.evaluate(result["tasks"], result["baselines"]))
        return result


SUMMARY = "Fine-tunes a model on the tasks with the recipe's `evaluate` settings, and reports its scores."
ARGUMENTS = {"model": "A folder or a Hub name."} | {
    name: HELP[name] for name in ("recipe", "mrpc", "ray_address", "set", "task", "baseline")
}
evaluate_model.__doc__ = f"{SUMMARY}\n\nArgs:\n" + "".join(f"    {name}: {text}\n" for name, text in ARGUMENTS.items())
# Under the pipeline's name, its deployment is `bert-pipeline/evaluate`.
evaluation = flow(name="bert-pipeline", description=SUMMARY, persist_result=False)(evaluate_model)
