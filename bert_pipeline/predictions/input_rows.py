"""Reads the rows of a file that is to be labelled, with every row and every column as the file has it."""

import codecs
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from bert_core.errors import UserError
from bert_core.events import say, warn
from bert_core.settings import CorpusSettings
from corpus.labelled import entities
from corpus.labelled.columns import LABEL_NAMES, cell_text, column_names, known_pair, table_options, text_column
from corpus.readers import csv_table, normal_record, records_as_written
from corpus.readers.detection import format_of
from corpus.readers.files.decoding import BAD_BYTES, UNDECODED
from corpus.readers.files.text_file import TextFile
from corpus.readers.records import SAMPLE_RECORDS, Record, normal_name

if TYPE_CHECKING:
    from training.data.task_rows import TaskInputs
    from training.prediction.predictor import Texts


class InputRows:
    """Reads the whole file once when it is made, so that a bad row is found before the model has run on any."""

    def __init__(self, path: Path, text_columns: tuple[str, ...], settings: CorpusSettings) -> None:
        if not path.is_file():
            raise UserError(f"There is no file at {path}. Give one file: a folder or a pipe cannot be labelled.")
        if len(text_columns) > 2:
            raise UserError("A model reads one text, or a pair. Name two columns at most.")
        self.path, self._given = path, tuple(map(normal_name, text_columns))
        self._options = table_options(settings, text_columns or None).for_file(path.name)
        self.count = 0
        self.columns: dict[str, pa.DataType | None] = {}
        """These are the columns' types. One whose values are of several kinds has None."""
        self._sample: list[Record] = []
        records, unfit_for_floats = iter(self), set()
        while chunk := list(islice(records, SAMPLE_RECORDS)):
            self.count += len(chunk)
            self._sample = self._sample or [normal_record(record) for record in chunk if record]
            for name in column_names(chunk):
                self.columns[name] = _widened(self.columns.get(name, pa.null()), [each.get(name) for each in chunk])
            unfit_for_floats |= {name for each in chunk for name, value in each.items() if _is_unfit_for_floats(value)}
        self.columns |= {name: None for name in unfit_for_floats if self.columns[name] == pa.float64()}
        if not self.count:
            raise UserError(f"{path} has no rows.")
        self.columns |= {field.name: field.type for field in self._file.parquet_schema or []}
        for warning in self._file.drops.warnings():
            warn(_in_predicts_terms(warning))

    def __iter__(self) -> Iterator[Record]:
        with self.path.open("rb") as stream:
            try:
                self._file = TextFile(stream, str(self.path), self._options)
                self._file.keeps_every_row = True
                yield from _records(self._file)
            except UserError as error:
                raise UserError(_in_predicts_terms(str(error))) from None

    @property
    def has_byte_order_mark(self) -> bool:
        """Tells whether the file begins as a spreadsheet marks its Unicode files."""
        return self._file.first_bytes.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))

    def text_reader(
        self, inputs: "TaskInputs", *, takes_pairs: bool, keeps_spaces: bool
    ) -> Callable[[Record], "Texts | None"]:
        """Returns what takes the model's input from a row. That gives None for a row with no text.

        Spaces around a text are removed, as in training, unless offsets must refer to the text as it is.
        """
        columns = self._text_columns(inputs, takes_pairs)
        if all(map(str.isdecimal, self.columns)):
            say(f"{self.path.name} seems to have no header. If it has one, name its column with --text-column.")
        elif list(self.columns) != ["text"]:
            say(f"Reading the text in {' and '.join(map(repr, columns))}")

        def texts_of(record: Record) -> "Texts | None":
            values = list(map(normal_record(record).get, columns))
            if isinstance(words := values[0], list) and columns[0] in entities.WORD_FIELDS:
                return (list(map(str, words)), None) if words else None
            texts = ["\n".join(map(str, value)) if isinstance(value, list) else value for value in values]
            if not all(map(cell_text, texts)):
                return None
            first, *second = map(str if keeps_spaces else cell_text, texts)
            return first, second[0] if second else None

        return texts_of

    def _text_columns(self, inputs: "TaskInputs", takes_pairs: bool) -> tuple[str, ...]:
        names, wanted = column_names(self._sample), inputs.texts if takes_pairs else 1

        def unclear(problem: str) -> UserError:
            listed = ", ".join(map(repr, list(self.columns)[:30]))
            return UserError(f"{self.path}: {problem}. It has {listed}. Name each with --text-column.")

        if missing := [name for name in self._given if name not in map(normal_name, self.columns)]:
            raise unclear(f"there is no column {missing[0]!r}")
        columns = self._given or (inputs.columns if set(inputs.columns) <= set(names) else ())
        columns = columns or (known_pair(names) if wanted != 1 else ())
        if not columns and wanted != 2:
            words = [
                name for name in entities.WORD_FIELDS if any(isinstance(each.get(name), list) for each in self._sample)
            ]
            unlabelled: list[Record] = [{**record, **dict.fromkeys(LABEL_NAMES)} for record in self._sample]
            only = words[0] if words and not takes_pairs else names[0] if len(names) == 1 else None
            columns = tuple(filter(None, [only or text_column(self._file, unlabelled)]))
        if not columns or len(columns) != (wanted or len(columns)):
            raise unclear(
                "the model reads pairs of texts" if wanted == 2 else "it is not plain which one column holds the text"
            )
        return columns


def _in_predicts_terms(message: str) -> str:
    """The readers advise a run's settings, and `predict` has a flag for the encoding and none of the others."""
    message = re.sub(r"(--set )?corpus\.encoding=?", "--encoding ", message).replace("--encoding  ", "--encoding ")
    return re.sub(r", or [^.]*(--set )?corpus\.[\w=]+", "", message)


def _records(file: TextFile) -> Iterator[Record]:
    """A row of plain text is a line, and a row of CoNLL a sentence. In other formats with no table, a document."""
    if entities.is_conll(file):
        yield from ({"tokens": words, "tags": tags} for words, tags in entities.read_conll(file))
    elif (kind := format_of(file)).name.startswith("text") or (kind.name == "table" and csv_table.may_be_prose(file)):
        yield from ({"text": _decoded(file, line, number)} for number, line in file.lines())
    elif kind.records:
        yield from (record for _, record in records_as_written(file))
    else:
        for document in kind.read(file):
            named = {name: value for name, value in (("id", document.id), ("title", document.title)) if value}
            yield named | {"text": _decoded(file, document.text, document.line)}


def _decoded(file: TextFile, text: str, line: int) -> str:
    if file.met_bad_bytes and UNDECODED.search(text):
        file.skip_record(BAD_BYTES, line)
    return text


def _is_unfit_for_floats(value: object) -> bool:
    return isinstance(value, bool) or (isinstance(value, int) and abs(value) > 2**53)


def _widened(known: pa.DataType | None, values: list[object]) -> pa.DataType | None:
    """Returns a type that holds both the earlier values and these, or None if there is none."""
    if known is None:
        return None
    try:
        schemas = [pa.schema([("column", kind)]) for kind in (known, pa.array(values).type)]
        kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowException, OverflowError, UnicodeError):
        return None
    return None if "struct<>" in str(kind) else kind  # Parquet cannot hold an object with no fields.
