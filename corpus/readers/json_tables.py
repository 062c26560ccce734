"""Finds the records of a file that is one JSON object: a table as pandas writes it, or a list inside a wrapper."""

from collections.abc import Collection
from typing import Any

from corpus.readers.field_values import MAX_DEPTH, prose_length
from corpus.readers.files.text_file import TextFile
from corpus.readers.records import DOMINANCE, PROSE_CHARACTERS, TEXT_NAMES, normal_name
from corpus.sources.splits import is_evaluation_file

WRAPPER_NAMES = {"data", "items", "results", "records", "rows", "documents", "docs", "articles", "hits", "texts"}
"""A list with such a name holds many documents, even in a small file among others."""
MANY_KEYS = 20
"""An object with this many texts has identifiers for its keys, and no names of fields."""


def rows_in(file: TextFile, value: dict[str, Any], path: tuple[str, ...] = ()) -> list[Any] | None:
    """Returns None if the object, which lies at `path`, is a single record."""
    prefix = "".join(f"{normal_name(key)}." for key in path)
    given = [normal_name(name) for name in file.options.text_field or ()]
    inner_given = [name.removeprefix(prefix) for name in given if name.startswith(prefix)]
    wanted = {*given, *inner_given} or TEXT_NAMES
    if any(normal_name(key) in wanted and isinstance(each, str) for key, each in value.items()):
        return None
    named = [key for key in value if any(name.startswith(f"{normal_name(key)}.") for name in inner_given)]
    if not named and (joined := _rows_of_like_lists(file, value)):
        return joined
    if (rows := _table_rows(value, wanted)) is None:
        key = named[0] if named else _largest_part(value)
        if key is None or len(path) >= MAX_DEPTH:
            return None
        inner = value[key]
        rows = rows_in(file, inner, (*path, key)) if isinstance(inner, dict) else _list_rows(file, key, inner, wanted)
        if rows is None:
            return None
        if not named and any(other != key and _is_list_of_objects(each) for other, each in value.items()):
            guess = f"read for {key!r} alone, and has other lists; corpus.text_field names one, as in LIST.FIELD"
            file.guess(guess)
        return [{key: row} for row in rows] if named else rows
    return rows


def _rows_of_like_lists(file: TextFile, value: dict[str, Any]) -> list[Any]:
    """Joins several lists of records with the same fields, such as one for each day. Evaluation splits are left out."""
    lists = {key: each for key, each in value.items() if _is_list_of_objects(each)}
    if len(lists) < 2 or _has_own_prose(value) or len({frozenset(rows[0]) for rows in lists.values()}) > 1:
        return []
    kept = [key for key in lists if not is_evaluation_file(key)] or list(lists)
    for key in sorted(lists.keys() - set(kept)):
        file.drops.add("records: an evaluation split", f"{file.name}: {key}", len(lists[key]))
    return [row for key in kept for row in lists[key]]


def _has_own_prose(value: dict[str, Any]) -> bool:
    return any(isinstance(each, str) and prose_length(each) >= PROSE_CHARACTERS for each in value.values())


def _table_rows(value: dict[str, Any], wanted: Collection[str]) -> list[Any] | None:
    """Recognises pandas' orients `split`, `columns` and `index`, a series, and an object of equally long lists."""
    names, rows, parts = value.get("columns"), value.get("data"), list(value.values())
    if isinstance(names, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if not parts:
        return None
    if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        is_table = len(parts) > 1 and _has_any(value, wanted) and not any(map(_is_list_of_objects, parts))
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)] if is_table else None
    if all(isinstance(part, str | None) for part in parts):
        return parts if _are_numbers(value) or len(parts) >= MANY_KEYS else None
    if not all(isinstance(part, dict) and part for part in parts):
        return None
    inner = parts[0].keys()
    if _are_numbers(value):
        return parts
    are_alike = all(part.keys() == inner for part in parts)
    if are_alike and (_are_numbers(inner) or (len(parts) > 1 and _are_columns(value, inner, wanted))):
        return [{name: column[label] for name, column in value.items()} for label in inner]
    is_table = (are_alike and len(parts) > 1) or (len(parts) > 2 and bool(set(inner).intersection(*parts)))
    return parts if is_table else None


def _are_columns(outer: Collection[str], inner: Collection[str], wanted: Collection[str]) -> bool:
    """Tells which keys of a table with named rows are its columns: those that name the text, or else the fewer."""
    return _has_any(outer, wanted) or (not _has_any(inner, wanted) and len(inner) > len(outer))


def _largest_part(value: dict[str, Any]) -> str | None:
    """Returns the key of the list or object that makes up most of `value`, or that is called `data`."""
    sizes = {key: len(str(each)) for key, each in value.items() if isinstance(each, list | dict)}
    usual = [key for key in sizes if normal_name(key) in WRAPPER_NAMES]
    largest = max(sizes, key=lambda key: sizes[key] * (DOMINANCE**2 if key in usual else 1), default=None)
    others = sum(len(str(each)) for key, each in value.items() if key != largest)
    if largest in usual:
        return largest if sizes[largest] > sum(len(each) for each in value.values() if isinstance(each, str)) else None
    return largest if largest and sizes[largest] > DOMINANCE * others and not _has_own_prose(value) else None


def _list_rows(file: TextFile, key: str, items: object, wanted: Collection[str]) -> list[Any] | None:
    """Returns None if the list has the parts of one document, such as its paragraphs or the turns of a chat."""
    if not isinstance(items, list) or normal_name(key) in wanted:
        return None
    is_one_of_many = file.options.among_many or file.options.suffix == "jsonl"
    return items if normal_name(key) in WRAPPER_NAMES or (_is_list_of_objects(items) and not is_one_of_many) else None


def _has_any(keys: Collection[str], wanted: Collection[str]) -> bool:
    return any(normal_name(key) in wanted for key in keys)


def _are_numbers(keys: Collection[str]) -> bool:
    return all(map(str.isdecimal, keys))


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value[:1])
