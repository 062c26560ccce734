"""Reads a user's task from a file or a folder of splits, and keeps its training rows apart from the scored ones."""

from collections import Counter
from pathlib import Path

from bert_core.errors import UserError
from bert_core.events import say, warn
from bert_core.files import json_digest
from bert_core.settings import EvaluateSettings, Settings, name_of_task
from corpus.labelled import beir
from corpus.labelled.columns import NoLabels
from corpus.labelled.label_kinds import task_of_rows, with_test_rows
from corpus.labelled.label_lists import label_lists
from corpus.labelled.label_spelling import class_name, quoted
from corpus.labelled.labelled_file import LabelledFiles, Row
from corpus.labelled.rows import as_number, find_file
from corpus.labelled.task import Task, normal_texts

DEV_SHARE, FEWEST_TEXTS = 0.2, 10
MOST_SCORED_CELLS = 20_000_000
"""With several labels a row, the scores are computed on a table with a cell for each scored row and each label."""


def read_own_task(given: str, settings: Settings) -> Task:
    """Reads the file or folder that `--task` names. Rows with no labelled dev file beside them are split in two."""
    path, name, files = Path(given).expanduser().absolute(), name_of_task(given), LabelledFiles(settings)
    if beir.is_beir(path):
        return beir.read_beir(name, path, settings.corpus)
    splits = _read_splits(path, name, files)
    column = files.columns.labels[0] if files.columns else ""
    train, dev, test = _with_plain_labels(splits, column, settings.evaluate, path)
    if not dev:
        train, dev = _split(train, path)
    if _shape_of(train) != _shape_of(dev):
        raise UserError(f"The training and the dev file in {path} differ in their columns.")
    task = task_of_rows(name, train, dev, column, settings.evaluate, path)
    try:
        if test and _shape_of(test) != _shape_of(train):
            raise UserError("Its rows have another number of texts, or another kind of label, than the training rows.")
        task = with_test_rows(task, test) if test else task
    except UserError as error:
        _pass_over_test_file(name, error)
    task = _without_scored_rows(task, path).model_copy(update={"text_columns": files.unusual_text_columns})
    _check_splits(task, path)
    what = {"score": "a score", "labels": f"{len(task.labels)} labels, any number to a row"}.get(task.kind)
    counts = f"{len(task.train):,} training and {len(dev):,} dev rows"
    counts += f", and {len(task.test):,} test rows" if task.test else ""
    say(f"The task {name} has {what or f'{len(task.labels)} {task.kind}'}, with {counts}")
    return task


def _read_splits(path: Path, name: str, files: LabelledFiles) -> list[list[Row]]:
    """Returns the training, the dev and the test rows. With no dev file, a labelled test file takes its place."""
    if not path.is_dir():
        return [files.read(path), [], []]
    if not (train_file := find_file(path, "train")):
        raise UserError(f"{path} has no train file. Give a labelled file, or a folder with train.csv and dev.csv.")
    train, dev_file = files.read(train_file), find_file(path, "dev", "validation", "valid", "val")
    dev, test = files.read(dev_file) if dev_file else [], []
    try:
        if test_file := find_file(path, "test"):
            test = files.read(test_file)
            if {class_name(row.label) for row in test} == {"-1"}:
                raise NoLabels("All its rows have the same label, -1.")
    except UserError as error:
        if not (dev or isinstance(error, NoLabels)):
            raise
        test = []
        _pass_over_test_file(name, error)
    return [train, dev, test] if dev else [train, test, []]


def _pass_over_test_file(name: str, cause: UserError) -> None:
    warn(f"The test file of {name} is not scored. {cause}")


def _with_plain_labels(splits: list[list[Row]], column: str, settings: EvaluateSettings, path: Path) -> list[list[Row]]:
    """Splits the cells that list several labels, and leaves out the rows whose label only marks them as unlabelled."""
    if not (cells := [row.label for row in splits[0] + splits[1] if isinstance(row.first, str)]):
        return splits
    if split := label_lists(cells, column, False if settings.regression else settings.multi_label):
        lists = [split(cell) for cell in cells]
        if not settings.multi_label and all(len(labels) == 1 for labels in lists):
            return [[row._replace(label=next(iter(split(row.label)), "")) for row in rows] for rows in splits]
        if settings.multi_label is None and isinstance(cells[0], str):
            say(f"The rows of {path} are taken to list several labels. If not, set evaluate.multi_label=false.")
        return [[row._replace(label=split(row.label)) for row in rows] for rows in splits]
    if any(isinstance(cell, tuple) for cell in cells):
        raise UserError(f"{path} has lists of labels. Leave out evaluate.multi_label and evaluate.regression.")
    marks = _marks_of_no_label(set(cells), settings)
    if unlabelled := sum(row.label in marks for rows in splits for row in rows):
        warn(f"{unlabelled:,} rows of {path} have no label but {' or '.join(sorted(marks))}, and are left out.")
    return [[row for row in rows if row.label not in marks] for rows in splits]


def _marks_of_no_label(labels: set[str], settings: EvaluateSettings) -> set[str]:
    """-1 is a label beside 1, or among scores, and NA is one among codes such as EU. Otherwise they mark a gap."""
    minus_one = {label for label in labels if class_name(label) == "-1"}
    others = labels - minus_one - {"NA"}
    numbers = [as_number(label) for label in others]
    are_numbered_classes = len(others) > 2 and set(numbers) == set(range(len(set(numbers)))) and not settings.regression
    marks = minus_one if are_numbered_classes or (len(others) > 1 and set(numbers) == {None}) else set()
    are_codes = any(label.isupper() and len(label) <= 4 for label in others)
    return marks | (labels & {"NA"} if len(others) > 1 and not are_codes else set())


def _shape_of(rows: list[Row]) -> tuple[type, bool]:
    return type(rows[0].first), rows[0].second is None


def _split(rows: list[Row], path: Path) -> tuple[list[Row], list[Row]]:
    """Splits by a hash of the text, so that the order of the rows does not matter.

    Texts that are equal after normalising all take the smallest of their hashes, so they land in the same split.
    Each class keeps a text in training.
    """
    hashed = sorted(((json_digest(row[:2]), row) for row in rows), key=lambda pair: pair[0])
    least: dict[tuple[bytes, bytes], str] = {}
    ordered = [(least.setdefault(normal_texts(*row[:2]), digest), row) for digest, row in hashed]
    if len(least) < FEWEST_TEXTS:
        raise UserError(f"{path} has {len(least)} different labelled texts. A task needs {FEWEST_TEXTS} at least.")
    in_dev = set(list(least.values())[: round(DEV_SHARE * len(least))])
    learned = {label for at, row in ordered if at not in in_dev for label in _classes_of(row)}
    if 2 * len({label for row in rows for label in _classes_of(row)}) <= len(rows):  # Otherwise they are no classes.
        for at, row in reversed(ordered):
            if _classes_of(row) - learned and len(in_dev) > 1:
                learned |= _classes_of(row)
                in_dev.discard(at)
    return [row for at, row in ordered if at not in in_dev], [row for at, row in ordered if at in in_dev]


def _classes_of(row: Row) -> set[str]:
    """Returns the row's labels or tags. A number with a fraction is a score, and no class."""
    labels = map(class_name, [row.label] if isinstance(row.label, str) else row.label)
    return {label for label in labels if not (as_number(label) or 0) % 1}


def _without_scored_rows(task: Task, path: Path) -> Task:
    scored = {normal_texts(*example[:2]) for example in task.dev + task.test}
    train = [example for example in task.train if normal_texts(*example[:2]) not in scored]
    splits = "dev or test" if task.test else "dev"
    if not train:
        raise UserError(
            f"Every training row of {path} is a {splits} row too. Give different rows, or one file to split."
        )
    if dropped := len(task.train) - len(train):
        warn(f"{dropped:,} of the {len(task.train):,} training rows of {path} are {splits} rows too, and are left out.")
    return task.model_copy(update={"train": train, "dropped_rows": dropped})


def _check_splits(task: Task, path: Path) -> None:
    if task.kind in ("classes", "labels"):
        learned = {label for example in task.train for label in example.classes}
        unseen = Counter(label for example in task.dev for label in example.classes if label not in learned)
        named = ", ".join(quoted(task.labels[label]) for label, _ in unseen.most_common(5))
        if 2 * unseen.total() > len(task.dev):
            raise UserError(f"Most dev rows of {path} have labels that no training row has, such as {named}.")
        if unseen:
            warn(f"No training row of {path} has {named}, so no model can get those {unseen.total():,} dev rows right.")
    if task.kind == "labels" and (rows := len(task.dev + task.test)) * len(task.labels) > MOST_SCORED_CELLS:
        raise UserError(
            f"{path} has {rows:,} rows to score with {len(task.labels):,} labels, and their product may be "
            f"{MOST_SCORED_CELLS:,} at most. Give a smaller dev file."
        )
    if len({str(example.label) for example in task.dev}) < 2 and task.kind != "tags":
        raise UserError(
            f"All dev rows of {path} have one label, so a score would say nothing. Give more labelled rows."
        )
