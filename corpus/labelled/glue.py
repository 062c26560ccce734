"""Lists the GLUE tasks, and reads them from a folder in any of the usual layouts. A new one is a row in `GLUE`."""

import re
from pathlib import Path
from typing import NamedTuple

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.settings import name_of_task
from corpus.labelled.label_spelling import class_name
from corpus.labelled.rows import as_number, find_file, read_rows
from corpus.labelled.task import ACCURACY_AND_F1, CORRELATIONS, MRPC, YES_OR_NO, Example, Task
from corpus.readers import read_records
from corpus.readers.options import ReadOptions
from corpus.readers.records import Record

ORIGINAL_TRAIN, ORIGINAL_TEST = "msr_paraphrase_train.txt", "msr_paraphrase_test.txt"


class GlueTask(NamedTuple):
    title: str
    rows: tuple[int, int]
    """The official training and dev sets have these sizes."""
    texts: tuple[str, ...]
    """These columns hold the texts. Bars separate a column's names, and a file with no header has numbers for names."""
    label: str
    labels: tuple[str, ...]
    """The classes are in the order of their numbers on the Hub. A regression task has none."""
    metrics: tuple[str, ...] = ("accuracy",)
    dev: str = ""
    """The dev set's name has this ending."""


_PAIR, _ENTAILMENT = ("sentence1|text1|#1_string", "sentence2|text2|#2_string"), ("entailment", "not_entailment")
GLUE = {
    "cola": GlueTask("CoLA", (8551, 1043), ("sentence|4",), "label|2", ("unacceptable", "acceptable"), ("matthews",)),
    "sst2": GlueTask("SST-2", (67349, 872), ("sentence",), "label", ("negative", "positive")),
    MRPC: GlueTask("MRPC", (3668, 408), _PAIR, "label|quality", YES_OR_NO, ACCURACY_AND_F1),
    "stsb": GlueTask("STS-B", (5749, 1500), _PAIR, "label|score", (), CORRELATIONS),
    "qqp": GlueTask(
        "QQP", (363846, 40430), ("question1", "question2"), "label|is_duplicate", YES_OR_NO, ACCURACY_AND_F1
    ),
    "mnli": GlueTask(
        "MNLI",
        (392702, 9815),
        ("premise|sentence1", "hypothesis|sentence2"),
        "label|gold_label",
        ("entailment", "neutral", "contradiction"),
        dev="_matched",
    ),
    "qnli": GlueTask("QNLI", (104743, 5463), ("question", "sentence"), "label", _ENTAILMENT),
    "rte": GlueTask("RTE", (2490, 277), _PAIR, "label", _ENTAILMENT),
    "wnli": GlueTask("WNLI", (635, 71), _PAIR, "label", ("not_entailment", "entailment")),
}
_YES_OR_NO_ON_THE_HUB = {"not_equivalent": "no", "equivalent": "yes", "not_duplicate": "no", "duplicate": "yes"}

Rows = list[tuple[int, Record]]


def glue_name(given: str) -> str | None:
    """Returns the key in `GLUE` for any spelling of a task's name, such as `stsb` for `STS-B`, or else None."""
    return name if re.fullmatch(r"[\w-]+", given) and (name := name_of_task(given)) in GLUE else None


def task_folder(parent: Path, name: str) -> Path | None:
    if not parent.is_dir():
        raise UserError(f"There is no folder at {parent}. Give the one that holds {GLUE[name].title}'s files.")
    return next((path for path in sorted(parent.iterdir()) if path.is_dir() and glue_name(path.name) == name), None)


def read_glue(name: str, folder: Path) -> Task:
    """Reads a task from the subfolder with its name if there is one, since all GLUE tasks name their files alike."""
    glue, folder = GLUE[name], task_folder(folder, name) or folder
    train, dev = (_examples(glue, *split) for split in _splits(name, folder))
    if (len(train), len(dev)) != glue.rows:
        warn(
            f"{folder} has {len(train):,} training and {len(dev):,} dev rows, where {glue.title} has "
            f"{glue.rows[0]:,} and {glue.rows[1]:,}. Scores will not compare with published ones."
        )
    test = _labelled_test(glue, folder)
    return Task(name=name, train=train, dev=dev, test=test, labels=glue.labels, metrics=glue.metrics)


def _labelled_test(glue: GlueTask, folder: Path) -> list[Example]:
    """GLUE keeps its test labels secret, so most test files have none, or -1 in every row. MRPC's are public."""
    original = folder / ORIGINAL_TEST
    try:
        if path := original if original.is_file() else find_file(folder, f"test{glue.dev}"):
            examples = _examples(glue, path, _rows(glue, path))
            return examples if len({example.label for example in examples}) > 1 else []
    except UserError as error:
        if original.is_file():
            warn(f"The test set is not scored. {error}")
    return []


def _splits(name: str, folder: Path) -> list[tuple[Path, Rows]]:
    glue = GLUE[name]
    train, dev = find_file(folder, "train"), find_file(folder, f"dev{glue.dev}", f"validation{glue.dev}")
    if train and dev:
        return [(path, _rows(glue, path)) for path in (train, dev)]
    if name == MRPC and train and (ids := find_file(folder, "dev_ids")):
        return _split_by_ids(train, ids)
    original = f", or {ORIGINAL_TRAIN} and dev_ids.tsv" if name == MRPC else ""
    raise UserError(
        f"{folder} does not hold {glue.title}. It needs train.tsv and dev{glue.dev}.tsv, "
        f"or the Hub's train and validation{glue.dev} Parquet{original}."
    )


def _split_by_ids(original: Path, ids: Path) -> list[tuple[Path, Rows]]:
    dev_ids = {tuple(re.findall(r"\d+", line)) for _, line in read_rows(ids, ReadOptions(), lambda file: file.lines())}
    splits: dict[bool, Rows] = {False: [], True: []}
    for number, row in _rows(GLUE[MRPC], original):
        splits[(row.get("#1_id"), row.get("#2_id")) in dev_ids].append((number, row))
    if not all(splits.values()):
        raise UserError(f"{ids} names no pair of {original}, or all. It needs two ids on each line.")
    return [(original, rows) for rows in splits.values()]


def _rows(glue: GlueTask, path: Path) -> Rows:
    options = ReadOptions(text_field=tuple(glue.texts[0].split("|")), max_bad_share=0, suffix="tsv")
    return read_rows(path, options, read_records)


def _examples(glue: GlueTask, path: Path, rows: Rows) -> list[Example]:
    examples = []
    for number, row in rows:
        given, *texts = (
            next((row[name] for name in column.split("|") if name in row), None) for column in (glue.label, *glue.texts)
        )
        label = _class_number(glue, given) if glue.labels else as_number(given)
        stripped = [text.strip() for text in texts if isinstance(text, str)]
        if label is None or len(stripped) < len(texts):
            columns = ", ".join(column.partition("|")[0] for column in glue.texts)
            raise UserError(f"{path}, row {number}: expected {columns} and a label of {glue.title}. Fetch it again.")
        examples.append(Example(stripped[0], stripped[1] if stripped[1:] else None, label))
    return examples


def _class_number(glue: GlueTask, label: object) -> int | None:
    name = _YES_OR_NO_ON_THE_HUB.get(name := class_name(label), name)
    return next((number for number, known in enumerate(glue.labels) if name in (known, str(number))), None)
