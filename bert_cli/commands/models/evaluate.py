"""`bert-pipeline evaluate`."""

from collections.abc import Callable

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Output, Spec
from bert_core.workspace import Workspace
from bert_pipeline.evaluate_alone import Evaluation

RECIPE = "adapt"
"""It takes any model, and leaves the `evaluate` settings at their defaults."""


def print_scores(model: str, options: dict[str, object], assignments: list[str], as_json: bool) -> None:
    settings = resolve_settings(RECIPE, assignments, init_from=model, **options)
    workspace = Workspace.current(settings.store)

    def stage(name: str, spec: Spec, produce: Callable[[], object]) -> Output:
        if not workspace.store.find(spec):
            produce()
        return workspace.store.get(spec.kind, spec.key)

    with showing_progress(workspace.log_file):
        evaluation = Evaluation(model, settings, workspace)
        result = evaluation.result(evaluation.fetch_tasks(), stage)
    if as_json:
        summary.print_json(result)
    else:
        summary.print_rows(summary.score_rows(result))
