"""`bert-pipeline fill-mask`."""

from pathlib import Path

from bert_cli.display import summary
from bert_core.errors import DamagedOutput, TransientError, UserError
from bert_core.hub import locate_model
from bert_core.storage.record import RunRecord
from bert_core.workspace import Workspace
from training.jobs import MODEL


def print_guesses(model: str, text: str, top: int, as_json: bool) -> None:
    if "mask" not in text.lower():
        raise UserError('Put [MASK] where a word is to be guessed, as in "Paris is the [MASK] of France."')
    folder = _of_run(model) or _of_model(model)

    from training.evaluation.fill_mask import guesses  # only now, so that a mistake is reported at once

    masks = guesses(folder, text, top)
    if as_json:
        summary.print_json({"masks": masks})
    else:
        cells = [[f"{each['probability']:6.1%}  {each['word']}" for each in mask] for mask in masks]
        header = [f"Mask {number}" for number in range(1, len(masks) + 1)]
        summary.print_table(header, [list(row) for row in zip(*cells, strict=True)], "")


def _of_model(name: str) -> Path:
    try:
        return locate_model(name)
    except (UserError, TransientError) as error:
        if "/" in name:
            raise
        raise type(error)(f"{error} If you meant a run, `bert-pipeline runs` lists them.") from None


def _of_run(name: str) -> Path | None:
    runs = Workspace.current().runs
    if not (runs / name).is_dir() or not (record := RunRecord.find(runs / name)):
        return None
    if "train" not in record.outputs:
        raise UserError(f"The run {name} has no model yet.")
    try:
        return (
            Workspace.current(record.settings.get("store"))
            .store.get("train", record.outputs["train"])
            .read_folder(MODEL)
        )
    except DamagedOutput as damage:
        raise UserError(f"{damage}. Restore the run, or repeat it.") from None
