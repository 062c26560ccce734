"""`bert-pipeline restore`."""

from bert_cli import summary
from bert_cli.terminal import showing_progress
from bert_core.backup.restore import restore
from bert_core.options import resolve_settings
from bert_core.workspace import Workspace


def restore_run(url: str, as_json: bool) -> None:
    resolve_settings(backup=url)  # refuses credentials in the URL
    workspace = Workspace.current()
    with showing_progress(workspace.log_file):
        restored = restore(workspace, url)
    if as_json:
        summary.print_json({"run": restored.run, "model": str(restored.model)})
    else:
        summary.print_rows([("Restored", f"{restored.run}, every byte verified"), ("Model", str(restored.model))])
