"""Decides whether a task's labels are tags, scores, classes or lists of labels, and turns them into numbers."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from bert_core.errors import UserError
from bert_core.events import say, warn
from bert_core.settings import EvaluateSettings
from corpus.labelled import entities
from corpus.labelled.columns import SCORE_NAMES
from corpus.labelled.label_spelling import class_name, quoted, spellings
from corpus.labelled.labelled_file import Row
from corpus.labelled.rows import as_number
from corpus.labelled.task import CORRELATIONS, ENTITY_F1, MICRO_AND_MACRO_F1, Example, Task

MOST_NUMBERED_CLASSES, MOST_CLASSES = 20, 1000


def task_of_rows(
    name: str, train: list[Row], dev: list[Row], column: str, settings: EvaluateSettings, path: Path
) -> Task:
    """`column` is the name of the labels' column, and `path` names the task in messages."""

    def labelled(label_of: Any, labels: list[str], metrics: tuple[str, ...]) -> Task:
        in_train, in_dev = ([Example(*row[:2], label_of(row.label)) for row in rows] for rows in (train, dev))
        return Task(name=name, train=in_train, dev=in_dev, labels=tuple(labels), metrics=metrics)

    given = [row.label for row in train + dev]
    if isinstance(train[0].first, list):
        tags = _tag_spellings(train, dev, path)
        numbers = _numbered(sorted(set(tags.values()), key=entities.tag_order), None, path)
        return labelled(lambda sentence: [numbers[tags[tag]] for tag in sentence], list(numbers), ENTITY_F1)
    if isinstance(given[0], tuple):
        in_train, in_dev = ([label for row in rows for label in row.label] for rows in (train, dev))
        names = spellings(in_train, in_dev, path)
        numbers = _numbered(sorted(set(names.values()), key=_class_order), None, path)
        return labelled(lambda own: sorted({numbers[names[each]] for each in own}), list(numbers), MICRO_AND_MACRO_F1)
    if settings.regression is not False:
        _refuse_thousands(given, path)
    if len(values := sorted(set(map(class_name, given)))) > 1 and _is_score(values, column, settings, path):
        return labelled(lambda label: as_number(class_name(label)), [], CORRELATIONS)
    classes = spellings((row.label for row in train), (row.label for row in dev), path)
    numbers = _numbered(sorted(set(classes.values()), key=_class_order), len(given), path)
    if lone := [name for name, rows in Counter(classes[label] for label in given).items() if rows == 1]:
        warn(f"{path} has labels that only one row has, such as {quoted(lone[0])}. Are they misspelt?")
    return labelled(lambda label: numbers[classes[label]], list(numbers), ("accuracy", "macro_f1"))


def _class_order(name: str) -> tuple[str, str]:
    return class_name(name), name


def _tag_spellings(train: list[Row], dev: list[Row], path: Path) -> dict[str, str]:
    """Spells each type of entity in one way, so that `B-Disease` is continued by `I-disease`."""
    train_tags, dev_tags = ([tag for row in rows for tag in row.label] for rows in (train, dev))
    in_train, in_dev = ((tag[2:] for tag in tags if tag != entities.OUTSIDE) for tags in (train_tags, dev_tags))
    types = spellings(in_train, in_dev, path)
    return {tag: tag[:2] + types.get(tag[2:], "") for tag in {*train_tags, *dev_tags}}


def _numbered(names: list[str], rows: int | None, path: Path) -> dict[str, int]:
    """Numbers the labels, and refuses too few or too many. `rows` is given if each row has one label."""
    if not names:
        raise UserError(f"Every list of labels in {path} is empty, so there is nothing to learn.")
    if len(names) < 2:
        raise UserError(f"Every label in {path} is {names[0]!r}, so there is nothing to learn.")
    if len(names) > MOST_CLASSES or (rows and 2 * len(names) > rows):
        raise UserError(
            f"{path} has {len(names):,} different labels{f' in {rows:,} rows' if rows else ''}, "
            f"such as {quoted(names[-1])}. A task takes {MOST_CLASSES:,} at most, with two rows for each. "
            "Is evaluate.label_column right?"
        )
    return {name: number for number, name in enumerate(names)}


def with_test_rows(task: Task, test: list[Row]) -> Task:
    """Labels the test rows as the others are. A class or a tag that only they have is numbered after the known ones."""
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
        if task.kind == "labels":
            return sorted(set(map(number_of, given)))
        return list(map(number_of, given)) if task.kind == "tags" else number_of(given)

    examples = [Example(*row[:2], label_of(row.label)) for row in test]
    given: list[Any] = [
        label for row in examples for label in (row.label if isinstance(row.label, list) else [row.label])
    ]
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


def _refuse_thousands(labels: list[str], path: Path) -> None:
    """Refuses labels such as 1,200, which could be a little over one or over a thousand."""
    with_commas = [label for label in labels if "," in label]
    if with_commas and all(re.fullmatch(r"-?[1-9]\d{0,2}([,.\s]\d{3})+([,.]\d+)?", label) for label in with_commas):
        raise UserError(f"{path} has labels such as {with_commas[0]!r}. Save them with no separator of thousands.")


def _is_score(names: list[str], column: str, settings: EvaluateSettings, path: Path) -> bool:
    numbers = [number for number in map(as_number, names) if number is not None]
    firsts = (0,) if column in SCORE_NAMES else (0, 1)
    are_numbered = any(sorted(numbers) == list(range(first, first + len(numbers))) for first in firsts)
    are_many, have_fractions = len(numbers) > MOST_NUMBERED_CLASSES, any(number % 1 for number in numbers)
    looks_so = (are_many and not are_numbered) or have_fractions
    is_score = looks_so if settings.regression is None else settings.regression
    if are_many and not have_fractions and settings.regression is None:
        taken, other = ("a score", "false") if is_score else ("classes", "true")
        say(f"The {len(numbers):,} numbers in {path} are taken as {taken}. If not, set evaluate.regression={other}.")
    if is_score and len(numbers) < len(names):
        word = next(name for name in names if as_number(name) is None)
        raise UserError(f"{path} has scores, and {quoted(word)} is no number. Or set evaluate.regression=false.")
    return is_score
