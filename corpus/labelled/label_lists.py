"""Decides whether cells such as `sport,politics` or `3,4` list several labels, and splits them if so."""

import re
from collections import Counter
from typing import NamedTuple

from corpus.labelled.columns import LIST_NAMES, SCORE_NAMES

SEPARATORS = "|;,"
_BRACKETED = re.compile(r"[\[({](.*)[\])}]", re.DOTALL)
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s]+(?: +[^\d,\s]+)*)""")
"""In CSV, pandas writes a list as `['a', 'b']`, a tuple as `('a',)` and an array as `[3 4]`.

PostgreSQL writes `{a,b}`.
"""

Cell = str | tuple[str, ...]


class ListSplitter(NamedTuple):
    separators: str

    def __call__(self, cell: Cell) -> tuple[str, ...]:
        if isinstance(cell, tuple):
            return cell
        if bracketed := _BRACKETED.fullmatch(cell):
            return tuple(filter(None, map("".join, _ITEM.findall(bracketed[1]))))
        return tuple(filter(None, map(str.strip, re.split(f"[{self.separators}]", cell))))


def label_lists(cells: list[Cell], column: str, is_wanted: bool | None) -> ListSplitter | None:
    """Returns what splits the cells into labels, or None if each cell is one label. `is_wanted` overrules the guess."""
    if is_wanted is False:
        return None
    texts = Counter(cell for cell in cells if isinstance(cell, str))
    present = "".join(each for each in SEPARATORS if any(each in text for text in texts))
    # A file may mix its separators, or have commas inside labels. The right reading gives the fewest labels.
    readings = map(ListSplitter, [present[0], present] if present else [","])
    split = min(readings, key=lambda reading: len({label for text in texts for label in reading(text)}))
    if texts.total() < len(cells):
        return split
    if all(map(_BRACKETED.fullmatch, texts)):  # Classes such as [POS] or [0, 10] have no quotes, and are of one length.
        are_classes = len({len(split(text)) for text in texts}) == 1 and not re.search("['\"]", "".join(texts))
        return None if are_classes and not is_wanted and column not in LIST_NAMES else split
    return split if is_wanted or (present and _are_lists(texts, split, column)) else None


def _are_lists(texts: Counter[str], split: ListSplitter, column: str) -> bool:
    lists = {text: split(text) for text in texts}
    if all(re.fullmatch(r"[-+\d,.\s]+", text) for text in texts) and split.separators == ",":
        return _are_numbered_lists(texts, lists, column)
    # The parts of a class such as "Food, Drink" come together every time, and labels in a list do not.
    company = Counter(label for labels in lists.values() for label in set(labels))
    listed = {label for labels in lists.values() if len(labels) > 1 for label in labels}
    mixing = sum(company[label] > 1 for label in listed)
    return 2 * mixing > len(listed) or (bool(mixing) and column in LIST_NAMES)


def _are_numbered_lists(texts: Counter[str], lists: dict[str, tuple[str, ...]], column: str) -> bool:
    """Tells lists of numbered labels from scores with decimal commas and from thousands."""
    if not all(re.fullmatch(r"0|[1-9]\d*", label) for labels in lists.values() for label in labels):
        return False
    several = {text: labels for text, labels in lists.items() if len(labels) > 1}
    if column in SCORE_NAMES or all(len(label) == 3 for labels in several.values() for label in labels[1:]):
        return False
    if any(len(labels) > 2 for labels in several.values()):
        return True
    are_halves = all(labels[1] in ("0", "5") for labels in several.values())
    return not are_halves and (column in LIST_NAMES or 2 * sum(texts[text] for text in several) < texts.total())
