"""Names the values that are nested in a record, and measures how much prose a value holds."""

from collections.abc import Mapping
from typing import Any

MAX_DEPTH = 8
"""Values that lie deeper than this get no name of their own."""


def flattened(record: Mapping[str, Any], depth: int = MAX_DEPTH) -> dict[str, Any]:
    """Names each nested value by its path, as in `article.body`. A list of objects gives a list for each field."""
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if depth and isinstance(value, dict):
            flat |= {f"{name}.{inner}": each for inner, each in flattened(value, depth - 1).items()}
        elif depth and isinstance(value, list) and value and isinstance(value[0], dict):
            columns: dict[str, list[Any]] = {}
            for item in value:
                for inner, each in flattened(item, depth - 1).items() if isinstance(item, dict) else ():
                    values = each if isinstance(each, list) else [each]
                    columns.setdefault(f"{name}.{inner}", []).extend(one for one in values if one is not None)
            flat |= columns
        else:
            flat[name] = value
    return flat


def prose_length(value: object) -> int:
    """Numbers, dates and URLs count for nothing, and the text in a list or an object counts in full."""
    if isinstance(value, list):
        return sum(prose_length(item) for item in value if isinstance(item, str | dict))
    if isinstance(value, dict | bytes):
        return len(str(value))
    if not isinstance(value, str):
        return 0
    is_code = value.isascii() and " " not in value.strip() and not value.strip(".!?").isalpha()
    return len(value) if not is_code and any(map(str.isalpha, value)) else 0
