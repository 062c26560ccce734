"""`bert-pipeline export` writes a run's model, a checkpoint or any other model into a folder of the user's."""

import shutil
import tempfile
from pathlib import Path

from bert_cli.display import summary
from bert_core.errors import UserError
from bert_core.hub import MODEL_CARD, MODEL_FILES, OLD_WEIGHTS, weights_in
from bert_core.storage.manifest import MANIFEST
from bert_pipeline.runs.resolve_model import resolve_model


def export_model(model: str, target: Path, as_json: bool) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists already. Give a new or empty folder.")
    checkpoint = _as_checkpoint(model)
    source = checkpoint or resolve_model(model)

    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target) as scratch:  # A failure leaves the target empty.
        if checkpoint:
            from training.export.huggingface import export_checkpoint  # Only a checkpoint needs torch.

            export_checkpoint(checkpoint, Path(scratch))
        else:
            _copy_model(source, Path(scratch))
        for file in Path(scratch).iterdir():
            file.rename(target / file.name)
    if as_json:
        summary.print_json({"model": str(target)})
    else:
        summary.print_rows([("Model", str(target))])


def _as_checkpoint(model: str) -> Path | None:
    folder = Path(model).expanduser().absolute()
    if steps := sorted(each.name for each in folder.glob("step-*[0-9]")):
        raise UserError(f"{folder} is no checkpoint. Give one of its folders: {', '.join(steps)}.")
    return folder if (folder / MANIFEST).is_file() else None


def _copy_model(source: Path, target: Path) -> None:
    """The copies follow the umask, although the workspace's own files are private."""
    if not weights_in(source):
        raise UserError(f"{source} holds no weights. Give a run's name, a checkpoint or a whole model.")
    for pattern in (*MODEL_FILES, OLD_WEIGHTS, MODEL_CARD):
        for file in source.glob(pattern):
            shutil.copyfile(file, target / file.name)
