"""`bert-pipeline evaluate`."""

from pathlib import Path

from pydantic import ValidationError

from bert_cli import summary
from bert_cli.terminal import showing_progress
from bert_core.events import warn
from bert_core.hub import locate_model
from bert_core.options import explain
from bert_core.settings import EvaluateSettings
from bert_core.workspace import Workspace
from corpus.mrpc import read_mrpc
from corpus.mrpc_download import fetch_mrpc, public_origins
from tasks.report import one_answer_warning
from training.jobs import EvaluateJob


def evaluate_model(model: str, as_json: bool, **options: object) -> None:
    try:
        settings = EvaluateSettings.model_validate(
            {name: value for name, value in options.items() if value is not None}
        )
    except ValidationError as error:
        raise explain(error) from None
    workspace = Workspace.current()
    with showing_progress(workspace.log_file):
        if settings.mrpc:
            task = read_mrpc(Path(settings.mrpc).expanduser().absolute())
        else:
            task = fetch_mrpc(workspace.store, public_origins())
        job = EvaluateJob(settings=settings, model=locate_model(model), task=task)

        from training.finetune import evaluate  # only now, so that a mistake is reported at once

        scores = evaluate(job)
        if warning := one_answer_warning(task.name, scores):
            warn(warning)
    if as_json:
        summary.print_json({"tasks": {task.name: scores}})
    else:
        summary.print_scores({task.name: scores})
