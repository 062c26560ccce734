"""A user's task: a file, or a folder of splits. Its columns and its kind are derived unless they are given."""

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
from corpus.evaluation import entities
from corpus.evaluation.labelled import as_number, class_name, find_file, read_rows
from corpus.evaluation.task import CORRELATIONS, ENTITY_F1, Example, Task
from corpus.readers import read_records
from corpus.readers.options import ReadOptions
from corpus.readers.records import SAMPLE_RECORDS, Record, choose_text_field, normal_name
from corpus.readers.text_file import TextFile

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
    first: str | list[str]
    second: str | None
    label: Any


def read_own_task(given: str, settings: Settings) -> Task:
    path, options = Path(given).expanduser().absolute(), ReadOptions.of(settings.corpus, "")
    header_names = settings.evaluate.text_columns or (*LABEL_NAMES, *chain(*PAIRS), "text", "content", "body")
    options = options.model_copy(update={"text_field": header_names, "text_documents": None})
    splits = [read_rows(file, options, partial(_rows, settings.evaluate)) for file in _files(path)]
    train, dev = splits if len(splits) == 2 else _split(splits[0], path)
    if len({(type(row.first), row.second is None) for row in (train[0], dev[0])}) > 1:
        raise UserError(f"The training and the dev file in {path} differ in their columns.")
    task = _task(name_of_task(given), train, dev, settings.evaluate, path)
    _check_splits(task, path)
    what = "a score" if task.kind == "score" else f"{len(task.labels)} {task.kind}"
    say(f"The task {task.name} has {what}, with {len(train):,} training and {len(dev):,} dev rows")
    return task


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    train, dev = find_file(path, "train"), find_file(path, "dev", "validation", "valid", "val", "test")
    if not train:
        raise UserError(f"{path} has no train file. Give a labelled file, or a folder with train.csv and dev.csv.")
    return [train, dev] if dev else [train]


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
        # Not-a-number is how pandas writes an empty cell.
        cells = ["" if value is None or value != value else str(value).strip() for value in values]
        if all(cells):
            yield Row(cells[1], cells[2] if cells[2:] else None, cells[0])
        else:
            incomplete.append(line)
    if incomplete:
        warn(f"{file.name}: {len(incomplete):,} rows with no text or no label are left out (line {incomplete[0]}).")


def _columns(file: TextFile, sample: list[Record], settings: EvaluateSettings) -> tuple[str, tuple[str, ...]]:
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
    if not label and len(others) != 1:
        raise unclear("it is not plain which column holds the label", "label_column")
    label = label or others[0]
    say(f"In {Path(file.name).name}, {label!r} is taken as the label of {' and '.join(map(repr, texts))}")
    return label, texts


def _split(rows: list[Row], path: Path) -> tuple[list[Row], list[Row]]:
    """By a hash of the text, so that its copies stay on one side, and the order of the rows does not matter."""
    hashes = [json_digest(row[:2]) for row in rows]
    if len(distinct := sorted(set(hashes))) < FEWEST_TEXTS:
        raise UserError(f"{path} has {len(distinct)} different labelled texts. A task needs {FEWEST_TEXTS} at least.")
    first_in_train = distinct[round(DEV_SHARE * len(distinct))]
    ordered = sorted(zip(hashes, rows, strict=True), key=lambda pair: pair[0])
    return [row for at, row in ordered if at >= first_in_train], [row for at, row in ordered if at < first_in_train]


def _task(name: str, train: list[Row], dev: list[Row], settings: EvaluateSettings, path: Path) -> Task:
    def task(label_of: Any, labels: list[str], metrics: tuple[str, ...]) -> Task:
        ours, theirs = ([Example(*row[:2], label_of(row.label)) for row in rows] for rows in (train, dev))
        return Task(name=name, train=ours, dev=theirs, labels=tuple(labels), metrics=metrics)

    given = [row.label for row in train + dev]
    is_tagged = isinstance(train[0].first, list)
    names = sorted(set(chain(*given)) if is_tagged else set(map(class_name, given)))
    numbers = {name: number for number, name in enumerate(names)}
    if len(names) < 2:
        raise UserError(f"Every label in {path} is {names[0]!r}, so there is nothing to learn.")
    if not is_tagged and settings.regression is not False:
        _refuse_thousands(given, path)
    if not is_tagged and _is_score(names, settings, path):
        return task(lambda label: as_number(class_name(label)), [], CORRELATIONS)
    if len(names) > MOST_CLASSES or (not is_tagged and 2 * len(names) > len(given)):
        raise UserError(
            f"{path} has {len(names):,} different labels in {len(given):,} rows, such as {names[-1][:40]!r}. "
            f"A task takes {MOST_CLASSES:,} at most, with two rows for each. Is evaluate.label_column right?"
        )
    if is_tagged:
        return task(lambda tags: [numbers[tag] for tag in tags], names, ENTITY_F1)
    if lone := [name for name, rows in Counter(map(class_name, given)).items() if rows == 1]:
        warn(f"{path} has labels that only one row has, such as {lone[0][:40]!r}. Are they misspelt?")
    return task(lambda label: numbers[class_name(label)], names, ("accuracy", "macro_f1"))


def _check_splits(task: Task, path: Path) -> None:
    if task.kind == "classes":
        learned = {example.label for example in task.train if isinstance(example.label, int)}
        unseen = [example.label for example in task.dev if example.label not in learned]
        if 2 * len(unseen) > len(task.dev) and isinstance(label := unseen[0], int):
            raise UserError(
                f"Most dev rows of {path} have labels that no training row has, such as {task.labels[label]!r}."
            )
    if len({str(example.label) for example in task.dev}) < 2 and task.kind != "tags":
        raise UserError(
            f"All dev rows of {path} have one label, so a score would say nothing. Give more labelled rows."
        )
    texts = {str(example[:2]) for example in task.train}
    if copies := sum(str(example[:2]) in texts for example in task.dev):
        warn(
            f"{copies:,} of the {len(task.dev):,} dev rows of {path} are training rows too, which flatters the scores."
        )


def _refuse_thousands(labels: list[str], path: Path) -> None:
    """1,200 could be a little over one, or over a thousand."""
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
        raise UserError(f"{path} has scores, and {word[:40]!r} is no number. Or set evaluate.regression=false.")
    return is_score
