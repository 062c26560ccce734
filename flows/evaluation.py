"""The flow's evaluation stage alone, for any model."""

from contextlib import closing
from typing import Any

from prefect import flow

from bert_core.options import HELP, resolve_settings
from bert_core.recipes import DEMO
from bert_core.workspace import Workspace
from tasks.cluster import open_ray
from tasks.evaluate_alone import evaluate_alone
from tasks.logs import logging_to
from tasks.parameters import forget_credentials


def evaluate_model(
    model: str,
    recipe: str = DEMO,
    mrpc: str | None = None,
    ray_address: str | None = None,
    set: list[str] | str | None = None,
) -> dict[str, Any]:
    forget_credentials(dict(locals()))
    with logging_to(Workspace.current().log_file):
        settings = resolve_settings(recipe, set, init_from=model, mrpc=mrpc, ray_address=ray_address)
        workspace = Workspace.current(settings.store)
        with workspace.in_use(), closing(open_ray(settings, workspace)) as ray:
            return {"tasks": evaluate_alone(model, settings, workspace, ray)}


SUMMARY = "Fine-tunes a model on MRPC with the recipe's `evaluate` settings, and reports its scores."
ARGUMENTS = {"model": "A folder or a Hub name."} | {
    name: HELP[name] for name in ("recipe", "mrpc", "ray_address", "set")
}
evaluate_model.__doc__ = f"{SUMMARY}\n\nArgs:\n" + "".join(f"    {name}: {text}\n" for name, text in ARGUMENTS.items())
# Under the pipeline's name, its deployment is `bert-pipeline/evaluate`.
evaluation = flow(name="bert-pipeline", description=SUMMARY, persist_result=False)(evaluate_model)
