"""`bert-pipeline fill-mask` prints a model's guesses for the masked words of a text."""

from bert_cli.display import summary
from bert_core.errors import UserError
from bert_pipeline.plan.model_support import check_fills_masks
from bert_pipeline.runs.resolve_model import resolve_model


def print_guesses(model: str, text: str, top: int, as_json: bool) -> None:
    if "mask" not in text.lower():
        raise UserError('Put [MASK] where a word is to be guessed, as in "Paris is the [MASK] of France."')
    folder = resolve_model(model, check_config=lambda file: check_fills_masks(file, model))

    from training.evaluation.fill_mask import guesses  # Importing torch takes seconds, so mistakes are reported first.

    masks = guesses(folder, text, top)
    if as_json:
        summary.print_json({"masks": masks})
    else:
        cells = [[f"{each['probability']:6.1%}  {each['word']}" for each in mask] for mask in masks]
        header = [f"Mask {number}" for number in range(1, len(masks) + 1)]
        summary.print_table(header, [list(row) for row in zip(*cells, strict=True)], "")
