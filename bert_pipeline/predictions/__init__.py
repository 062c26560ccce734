"""Labels or embeds a file's rows with a finished model. Memory does not grow with the file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bert_core.errors import UserError
from bert_core.events import Progress, emit, say, warn
from bert_core.hub import pooling_files
from bert_core.settings import CorpusSettings
from bert_core.workspace import Workspace
from bert_pipeline.predictions.input_rows import InputRows
from bert_pipeline.predictions.output_files import check_output, write_rows
from bert_pipeline.runs.resolve_model import resolve_model, task_models_meant

if TYPE_CHECKING:
    from training.prediction.predictor import Predictor

__all__ = ["Predictions", "predict"]

ROWS_AT_ONCE = 256


def predict(
    model: str | Path,
    file: str | Path,
    output: str | Path | None = None,
    *,
    text_columns: Sequence[str] | str | None = None,
    encoding: str | None = None,
    home: str | Path | None = None,
) -> "Predictions":
    """Returns the file's rows with their predictions, and writes them to `output` if that is given.

    `model` is a folder, a Hub name, a run's name, `RUN/TASK` or `LINE@latest`. A mistake raises `UserError`.
    """
    path, target = Path(file).expanduser().absolute(), Path(output).expanduser().absolute() if output else None
    if target:
        check_output(target, path)
    given = (text_columns,) if isinstance(text_columns, str) else tuple(text_columns or ())
    rows = InputRows(path, given, _reading_settings(encoding))
    folder = _model_that_answers(str(model), Workspace.current(home=home))

    from training.prediction.predictor import Predictor  # Importing torch takes seconds, so mistakes come first.

    predictions = Predictions(Predictor(folder), rows)
    if predictions.predictor.kind == "embedding" and not pooling_files(folder):
        warn(f"{model} is neither fine-tuned nor an embedder, so each row gets the mean of its tokens' states.")
    if target:
        write_rows(predictions, predictions.columns, target, for_spreadsheet=rows.has_byte_order_mark)
    return predictions


class Predictions:
    """The rows of a file, each with the model's answer. Each iteration reads the file and runs the model anew."""

    def __init__(self, predictor: "Predictor", rows: InputRows) -> None:
        self.predictor, self._rows = predictor, rows
        self._texts_of = rows.text_reader(
            predictor.inputs, takes_pairs=predictor.head == "sequence", keeps_spaces=predictor.kind == "tags"
        )
        self._fields = predictor.fields
        self._renamed = {name: name for name in rows.columns}
        for name in self._fields.keys() & self._renamed.keys():  # A dev set has a column `label` already.
            while self._renamed[name] in (*self._fields, *rows.columns):
                self._renamed[name] = f"input_{self._renamed[name]}"

    def __len__(self) -> int:
        return self._rows.count

    @property
    def columns(self) -> dict[str, Any]:
        """Returns the output's columns in their order, each with its type in Parquet."""
        return {self._renamed[name]: kind for name, kind in self._rows.columns.items()} | self._fields

    def __iter__(self) -> Iterator[dict[str, Any]]:
        records, done, empty, self.predictor.cut_rows = iter(self._rows), 0, 0, 0
        emit(Progress(label="Predicting", done=0, total=len(self), unit="rows"))
        while chunk := list(islice(records, ROWS_AT_ONCE)):
            texts = list(map(self._texts_of, chunk))
            present = list(filter(None, texts))
            answers = iter(self.predictor.predict(present) if present else [])
            for record, has_text in zip(chunk, texts, strict=True):
                kept = {self._renamed.get(name, name): value for name, value in record.items()}
                yield kept | (next(answers) if has_text else dict.fromkeys(self._fields))
            done, empty = done + len(chunk), empty + len(chunk) - len(present)
            emit(Progress(label="Predicting", done=done, total=len(self), unit="rows"))
        if empty:
            warn(f"{empty:,} rows have no text, and so no prediction.")
        if cut := self.predictor.cut_rows:
            warn(f"{cut:,} rows were cut at {self.predictor.length:,} tokens, which is as much as the model reads.")


def _reading_settings(encoding: str | None) -> CorpusSettings:
    with suppress(ValueError):
        return CorpusSettings(encoding=encoding)
    raise UserError(f"There is no encoding {encoding}. Give one such as utf-8, cp1251 or shift_jis.")


def _model_that_answers(name: str, workspace: Workspace) -> Path:
    """A run's encoder cannot label anything, so its fine-tuned model is taken."""
    if not (meant := task_models_meant(name, workspace)):
        return resolve_model(name, workspace)
    if len(meant) > 1:
        raise UserError(f"{name} has several fine-tuned models. Give one of {', '.join(meant)}.")
    say(f"Using {meant[0]}")
    return resolve_model(meant[0], workspace)
