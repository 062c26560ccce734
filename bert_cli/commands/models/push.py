"""`bert-pipeline push` uploads a model to the Hub."""

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_core.workspace import Workspace
from bert_pipeline.serving.push import push_model


def print_push(model: str, repository: str, is_public: bool, as_json: bool) -> None:
    with showing_progress(Workspace.current().log_file):
        pushed = push_model(model, repository, is_public=is_public)
    if as_json:
        summary.print_json(pushed._asdict())
    else:
        summary.print_rows(
            [
                ("Pushed to", pushed.url),
                ("Visible to", "you alone, or your organisation" if pushed.private else "everyone"),
            ]
        )
