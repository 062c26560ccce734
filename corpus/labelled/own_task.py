"""Reads a user's task from a file or a folder of splits, deriving its columns and its kind unless they are given."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from bert_core.errors import UserError
from bert_core.events import say, warn
from bert_core.files import json_digest
from bert_core.settings import EvaluateSettings, Settings, name_of_task
from corpus.labelled import entities
from corpus.labelled.label_spelling import class_name, quoted, spellings
from corpus.labelled.rows import as_number, find_file, read_rows
from corpus.labelled.task import CORRELATIONS, ENTITY_F1, Example, Task, normal_texts
from corpus.readers import read_records
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from corpus.readers.records import SAMPLE_RECORDS, Record, choose_text_field, normal_name

LABEL_NAMES = ("label", "labels", "gold_label", "class", "category", "target", "sentiment", "topic", "score", "rating")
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
DEV_SHARE, FEWEST_TEXTS = 0.2, 10
MOST_NUMBERED_CLASSES, MOST_CLASSES = 20, 1000


class Row(NamedTuple):
    """An example whose label, or list of tags, is still as the file spells it."""

    first: str | list[str]
    second: str | None
    label: Any


def read_own_task(given: str, settings: Settings) -> Task:
    """Reads the file or folder that `--task` names. Rows with no dev file beside them are split in two."""
    path, options = Path(given).expanduser().absolute(), ReadOptions.of(settings.corpus, "")
    header_names = settings.evaluate.text_columns or (*LABEL_NAMES, *chain(*PAIRS), "text", "content", "body")
    options = options.model_copy(update={"text_field": header_names, "text_documents": None})
    read = partial(read_rows, options=options, reader=partial(_rows, settings.evaluate))
    files = _files(path)
    train, dev = map(read, files) if len(files) == 2 else _split(read(files[0]), path)
    if _columns_of(train) != _columns_of(dev):
        raise UserError(f"The training and the dev file in {path} differ in their columns.")
    task = _task_of_rows(name_of_task(given), train, dev, settings.evaluate, path)
    try:
        if path.is_dir() and (file := find_file(path, "test")) and file not in files:
            task = _with_test_rows(task, read(file), train)
    except UserError as error:  # Many data sets come with a test file that has no labels.
        warn(f"The test file of {task.name} is not scored. {error}")
    task = _without_scored_rows(task, path)
    _check_splits(task, path)
    what = "a score" if task.kind == "score" else f"{len(task.labels)} {task.kind}"
    test = f", and {len(task.test):,} test rows" if task.test else ""
    say(f"The task {task.name} has {what}, with {len(task.train):,} training and {len(dev):,} dev rows{test}")
    return task


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    train, dev = find_file(path, "train"), find_file(path, "dev", "validation", "valid", "val", "test")
    if not train:
        raise UserError(f"{path} has no train file. Give a labelled file, or a folder with train.csv and dev.csv.")
    return [train, dev] if dev else [train]


def _columns_of(rows: list[Row]) -> tuple[type, bool]:
    return type(rows[0].first), rows[0].second is None


def _rows(settings: EvaluateSettings, file: TextFile) -> Iterator[Row]:
    if entities.is_conll(file):
        yield from (Row(words, None, tags) for words, tags in entities.read_conll(file))
        return
    records = read_records(file)
    sample = list(islice(records, SAMPLE_RECORDS))
    if not sample:
        return
    if columns := entities.tagged_columns(sample[0][1]):
        tagged = entities.read_tagged(file, chain(sample, records), *columns)
        yield from (Row(words, None, tags) for words, tags in tagged)
        return
    label, texts = _columns(file, [record for _, record in sample], settings)
    incomplete = []
    for line, record in chain(sample, records):
        values = [record.get(name) for name in (label, *texts)]
        if any(isinstance(value, list | dict) for value in values):
            raise file.error("a row takes one label and plain text, and this one has a list or an object.", line)
        cells = list(map(_cell, values))
        if all(cells):
            yield Row(cells[1], cells[2] if cells[2:] else None, cells[0])
        else:
            incomplete.append(line)
    if incomplete:
        warn(f"{file.name}: {len(incomplete):,} rows with no text or no label are left out (line {incomplete[0]}).")


def _cell(value: object) -> str:
    if value is None or value != value:  # Not-a-number is how pandas writes an empty cell.
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def _columns(file: TextFile, sample: list[Record], settings: EvaluateSettings) -> tuple[str, tuple[str, ...]]:
    """Returns the names of the label's column and of the texts' columns."""
    names = list(dict.fromkeys(name for record in sample for name in record))

    def unclear(problem: str, setting: str) -> UserError:
        return file.error(f"{problem}. It has {', '.join(map(repr, names[:30]))}. Give --set evaluate.{setting}=NAME.")

    texts, label = tuple(map(normal_name, settings.text_columns or ())), normal_name(settings.label_column or "")
    for setting, given in (("text_columns", texts), ("label_column", filter(None, [label]))):
        if missing := [name for name in given if name not in names]:
            raise unclear(f"there is no column {missing[0]!r}", setting)
    label = label or next((name for name in LABEL_NAMES if name in names and name not in texts), "")
    texts = texts or next((pair for pair in PAIRS if set(pair) <= set(names) - {label}), ())
    if not texts:
        file.options = file.options.model_copy(update={"text_field": None})
        try:
            texts = (choose_text_field(file, [{**record, label: None} for record in sample]),)
        except UserError:
            raise unclear("it is not plain which column holds the text", "text_columns") from None
    others = [name for name in names if name not in (*texts, "id", "idx", "index")]
    if not label and not others:
        raise file.error(f"it has no labels, only the columns {', '.join(map(repr, names))}.")
    if not label and len(others) > 1:
        raise unclear("it is not plain which column holds the label", "label_column")
    label = label or others[0]
    say(f"In {Path(file.name).name}, {label!r} is taken as the label of {' and '.join(map(repr, texts))}")
    return label, texts


def _split(rows: list[Row], path: Path) -> tuple[list[Row], list[Row]]:
    """Splits by a hash of the text, so that the order of the rows does not matter.

    Texts that are equal after normalising all take the smallest of their hashes, so they land in the same split.
    """
    hashed = sorted(((json_digest(row[:2]), row) for row in rows), key=lambda pair: pair[0])
    least: dict[tuple[bytes, bytes], str] = {}
    ordered = [(least.setdefault(normal_texts(*row[:2]), digest), row) for digest, row in hashed]
    if len(least) < FEWEST_TEXTS:
        raise UserError(f"{path} has {len(least)} different labelled texts. A task needs {FEWEST_TEXTS} at least.")
    first_in_train = list(least.values())[round(DEV_SHARE * len(least))]
    return [row for at, row in ordered if at >= first_in_train], [row for at, row in ordered if at < first_in_train]


def _task_of_rows(name: str, train: list[Row], dev: list[Row], settings: EvaluateSettings, path: Path) -> Task:
    """Decides whether the labels are tags, scores or classes, and turns them into numbers."""

    def labelled(label_of: Any, labels: list[str], metrics: tuple[str, ...]) -> Task:
        in_train, in_dev = ([Example(*row[:2], label_of(row.label)) for row in rows] for rows in (train, dev))
        return Task(name=name, train=in_train, dev=in_dev, labels=tuple(labels), metrics=metrics)

    given = [row.label for row in train + dev]
    if isinstance(train[0].first, list):
        tags = _tag_spellings(train, dev, path)
        numbers = _numbered(sorted(set(tags.values()), key=entities.tag_order), None, path)
        return labelled(lambda sentence: [numbers[tags[tag]] for tag in sentence], list(numbers), ENTITY_F1)
    if settings.regression is not False:
        _refuse_thousands(given, path)
    if len(values := sorted(set(map(class_name, given)))) > 1 and _is_score(values, settings, path):
        return labelled(lambda label: as_number(class_name(label)), [], CORRELATIONS)
    classes = spellings((row.label for row in train), (row.label for row in dev), path)
    numbers = _numbered(sorted(set(classes.values()), key=lambda name: (class_name(name), name)), len(given), path)
    if lone := [name for name, rows in Counter(classes[label] for label in given).items() if rows == 1]:
        warn(f"{path} has labels that only one row has, such as {quoted(lone[0])}. Are they misspelt?")
    return labelled(lambda label: numbers[classes[label]], list(numbers), ("accuracy", "macro_f1"))


def _tag_spellings(train: list[Row], dev: list[Row], path: Path) -> dict[str, str]:
    """Spells each type of entity in one way, so that `B-Disease` is continued by `I-disease`."""
    train_tags, dev_tags = ([tag for row in rows for tag in row.label] for rows in (train, dev))
    in_train, in_dev = ((tag[2:] for tag in tags if tag != entities.OUTSIDE) for tags in (train_tags, dev_tags))
    types = spellings(in_train, in_dev, path)
    return {tag: tag[:2] + types.get(tag[2:], "") for tag in {*train_tags, *dev_tags}}


def _numbered(names: list[str], rows: int | None, path: Path) -> dict[str, int]:
    """Numbers the classes, or the tags if `rows` is None, and refuses too few or too many."""
    if len(names) < 2:
        raise UserError(f"Every label in {path} is {names[0]!r}, so there is nothing to learn.")
    if len(names) > MOST_CLASSES or (rows and 2 * len(names) > rows):
        raise UserError(
            f"{path} has {len(names):,} different labels{f' in {rows:,} rows' if rows else ''}, "
            f"such as {quoted(names[-1])}. A task takes {MOST_CLASSES:,} at most, with two rows for each. "
            "Is evaluate.label_column right?"
        )
    return {name: number for number, name in enumerate(names)}


def _with_test_rows(task: Task, test: list[Row], train: list[Row]) -> Task:
    """Labels the test rows as the others are. A class or a tag that only they have is numbered after the known ones."""
    if _columns_of(test) != _columns_of(train):
        raise UserError("Its rows have another number of texts, or another kind of label, than the training rows.")
    labels = list(task.labels)
    numbers = {class_name(name): number for number, name in enumerate(labels)} | {
        name: number for number, name in enumerate(labels)
    }

    def number_of(label: str) -> int:
        if label not in numbers and numbers.setdefault(class_name(label), len(labels)) == len(labels):
            labels.append(label)
        return numbers.get(label, numbers[class_name(label)])

    def label_of(given: Any) -> Any:
        if task.kind == "score":
            return as_number(class_name(given))
        return list(map(number_of, given)) if task.kind == "tags" else number_of(given)

    examples = [Example(*row[:2], label_of(row.label)) for row in test]
    given = [label for row in examples for label in (row.label if isinstance(row.label, list) else [row.label])]
    unknown = sum(label >= len(task.labels) for label in given) if labels else 0
    if None in given:
        raise UserError("Some of its labels are not numbers, as the training file's are.")
    if len(set(given)) < 2:
        raise UserError("All its rows have the same label.")
    if 2 * unknown > len(given) or len(labels) > MOST_CLASSES:
        raise UserError(f"It has labels such as {labels[len(task.labels)]!r}, which the training file lacks.")
    if own := tuple(labels[len(task.labels) :]):
        warn(f"Only the test rows of {task.name} have {', '.join(map(repr, own[:5]))}. No model can get those right.")
    return task.model_copy(update={"test": examples, "test_only_labels": own})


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
    if task.kind == "classes":
        learned = {example.label for example in task.train if isinstance(example.label, int)}
        unseen = [example.label for example in task.dev if example.label not in learned]
        if 2 * len(unseen) > len(task.dev) and isinstance(label := unseen[0], int):
            raise UserError(
                f"Most dev rows of {path} have labels that no training row has, such as {quoted(task.labels[label])}."
            )
    if len({str(example.label) for example in task.dev}) < 2 and task.kind != "tags":
        raise UserError(
            f"All dev rows of {path} have one label, so a score would say nothing. Give more labelled rows."
        )


def _refuse_thousands(labels: list[str], path: Path) -> None:
    """Refuses labels such as 1,200, which could be a little over one or over a thousand."""
    with_commas = [label for label in labels if "," in label]
    if with_commas and all(re.fullmatch(r"-?[1-9]\d{0,2}([,.\s]\d{3})+([,.]\d+)?", label) for label in with_commas):
        raise UserError(f"{path} has labels such as {with_commas[0]!r}. Save them with no separator of thousands.")


def _is_score(names: list[str], settings: EvaluateSettings, path: Path) -> bool:
    numbers = [number for number in map(as_number, names) if number is not None]
    are_numbered = sorted(numbers) == list(range(len(numbers)))
    looks_so = (len(numbers) > MOST_NUMBERED_CLASSES and not are_numbered) or any(number % 1 for number in numbers)
    is_score = looks_so if settings.regression is None else settings.regression
    if is_score and len(numbers) < len(names):
        word = next(name for name in names if as_number(name) is None)
        raise UserError(f"{path} has scores, and {quoted(word)} is no number. Or set evaluate.regression=false.")
    return is_score
