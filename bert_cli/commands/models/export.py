"""`bert-pipeline export`."""

import tempfile
from pathlib import Path

from bert_cli.display import summary
from bert_core.errors import UserError
from bert_core.storage.manifest import MANIFEST


def export_model(checkpoint: Path, target: Path, as_json: bool) -> None:
    if not (checkpoint / MANIFEST).is_file():
        kept = ", ".join(sorted(folder.name for folder in checkpoint.glob("step-*[0-9]")))
        advice = f"Give one of its folders: {kept}." if kept else "Look in the workspace, under store/train."
        raise UserError(f"{checkpoint} is no checkpoint. {advice}")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists already. Give a new or empty folder.")

    from training.export.huggingface import export_checkpoint  # only now, so that a mistake is reported at once

    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target) as scratch:
        export_checkpoint(checkpoint, Path(scratch))
        for file in Path(scratch).iterdir():
            file.rename(target / file.name)
    if as_json:
        summary.print_json({"model": str(target)})
    else:
        summary.print_rows([("Model", str(target))])
