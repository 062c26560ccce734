"""`bert-pipeline restore` brings a run from its backup into the workspace."""

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_core.backup.restore import restore
from bert_core.settings.options import resolve_settings
from bert_core.workspace import Workspace


def restore_run(url: str, as_json: bool) -> None:
    resolve_settings(backup=url)  # This refuses credentials in the URL.
    workspace = Workspace.current()
    with workspace.in_use(), showing_progress(workspace.log_file):
        restored = restore(workspace, url)
    if as_json:
        fine_tuned = {task: str(folder) for task, folder in restored.fine_tuned.items()}
        summary.print_json(
            restored._asdict() | {"model": restored.model and str(restored.model), "fine_tuned": fine_tuned}
        )
    else:
        unfinished = ("Next", f"its own `bert-pipeline run` command continues from step {restored.step or 0:,}")
        rest = ("Model", str(restored.model)) if restored.model else unfinished
        left_out = [("Damaged", f"{damage}, and is left out") for damage in restored.damaged.values()]
        tuned = [(f"Fine-tuned on {task}", folder) for task, folder in restored.fine_tuned.items()]
        summary.print_rows([("Restored", f"{restored.run}, with each restored file verified"), *left_out, rest, *tuned])
