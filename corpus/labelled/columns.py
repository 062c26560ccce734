"""Decides which columns of a table hold the text and which hold the label, unless the settings name them."""

from itertools import chain
from typing import NamedTuple

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.settings import CorpusSettings, EvaluateSettings
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from corpus.readers.records import Record, choose_text_field, normal_name

SCORE_NAMES = ("score", "rating")
LABEL_NAMES = ("label", "labels", "gold_label", "class", "category", "target", "sentiment", "topic", *SCORE_NAMES)
LIST_NAMES = ("labels", "tags", "categories", "topics", "classes")
"""A column with one of these names is likely to hold several labels in a cell."""
PAIRS = [
    *((f"{name}1", f"{name}2") for name in ("sentence", "text", "question", "sentence_", "text_")),
    *((f"{name}_a", f"{name}_b") for name in ("sentence", "text")),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("text", "text_pair"),
    ("question", "context"),
    ("question", "answer"),
    ("query", "passage"),
]
YES, NO = ("1", "1.0", "true"), ("0", "0.0", "false")


class NoLabels(UserError):
    """A file has texts and no labels, as the test file of a competition does."""


class Columns(NamedTuple):
    texts: tuple[str, ...]
    labels: tuple[str, ...]
    """This is one column, or else a column of 0 and 1 for each label."""


def table_options(corpus: CorpusSettings, text_columns: tuple[str, ...] | None) -> ReadOptions:
    """Returns the options under which a table's header is recognised by the names that tasks use."""
    names = text_columns or (*LABEL_NAMES, *chain(*PAIRS), "text", "content", "body")
    return ReadOptions.of(corpus, "").model_copy(update={"text_field": names, "text_documents": None})


def cell_text(value: object) -> str:
    if value is None or value != value:  # Not-a-number is how pandas writes an empty cell.
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def column_names(sample: list[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in sample for name in record))


def known_pair(names: list[str]) -> tuple[str, ...]:
    """Returns the usual two names of a pair's columns if both are among `names`, and else nothing."""
    return next((pair for pair in PAIRS if set(pair) <= set(names)), ())


def text_column(file: TextFile, sample: list[Record]) -> str | None:
    """Returns the one column that holds prose, or None if that is not plain."""
    file.options = file.options.model_copy(update={"text_field": None})
    try:
        return choose_text_field(file, sample)
    except UserError:
        return None


def choose_columns(
    file: TextFile, sample: list[Record], settings: EvaluateSettings, of_training: Columns | None = None
) -> Columns:
    """A dev or a test file is read as the training file was, if it has the same columns of text."""
    names = column_names(sample)
    no_labels = NoLabels(f"{file.name}: it has no labels, only the columns {', '.join(map(repr, names[:30]))}.")

    def unclear(problem: str, setting: str) -> UserError:
        return file.error(f"{problem}. It has {', '.join(map(repr, names[:30]))}. Give --set evaluate.{setting}=NAME.")

    if of_training and set(of_training.texts) <= set(names):
        if set(of_training.labels) <= set(names):
            return of_training
        if settings.label_column or not set(LABEL_NAMES) & set(names):
            raise no_labels
    texts, label = tuple(map(normal_name, settings.text_columns or ())), normal_name(settings.label_column or "")
    for setting, given in (("text_columns", texts), ("label_column", filter(None, [label]))):
        if missing := [name for name in given if name not in names]:
            raise unclear(f"there is no column {missing[0]!r}", setting)
    label = label or next((name for name in LABEL_NAMES if name in names and name not in texts), "")
    texts = texts or known_pair([name for name in names if name != label])
    if not texts:
        if not (text := text_column(file, [{**record, label: None} for record in sample])):
            raise unclear("it is not plain which column holds the text", "text_columns")
        texts = (text,)

    others = [name for name in names if name not in (*texts, "id", "idx", "index")]
    cells = {name: [cell_text(record.get(name)) for record in sample] for name in others}
    are_flags = len(others) > 1 and all(cell.lower() in (*YES, *NO) for own in cells.values() for cell in own)
    if label and (settings.label_column or not (are_flags and settings.multi_label)):
        if are_flags and not settings.label_column:
            warn(f"In {file.name}, only {label!r} is learned. For all 0/1 columns, set evaluate.multi_label=true.")
        return Columns(texts, (label,))
    if len(others) > 1:
        others = [name for name in others if not _are_identifiers(cells[name])] or others
    if not others:
        raise no_labels
    if len(others) > 1 and not all(cell.lower() in (*YES, *NO, "", "-1") for name in others for cell in cells[name]):
        raise unclear("it is not plain which column holds the label", "label_column")
    return Columns(texts, tuple(others))


def _are_identifiers(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and all(cell.replace("-", "").replace("_", "").isalnum() for cell in cells)
