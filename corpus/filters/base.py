"""Defines what a document filter is given and what it returns. `selection.FILTERS` lists the filters."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bert_core.cluster.parallel import map_parts
from bert_core.settings import CorpusSettings
from bert_core.storage.store import Spec, Store
from corpus.tokenizer.encode import TextPart

FILTER_RESULTS = "overlap"
"""The store keeps the results of all filters under this kind, which is named after the first that was cached."""

FindRows = Callable[[list[str]], list[int]]


@dataclass(frozen=True)
class FilterInput:
    """The whole corpus as a filter sees it."""

    store: Store
    settings: CorpusSettings
    texts: list[TextPart]
    token_files: list[Path]
    """One file of token ids for each part in `texts`, with the same rows."""
    rows: list[range]
    """The documents are numbered through the whole corpus, and these are each part's numbers."""
    dev_texts: tuple[str, ...]
    scratch: Path

    def search_texts(self, find: FindRows, version: int, inputs: dict[str, str], label: str) -> Iterator[np.ndarray]:
        """Calls `find` on the documents of each part, in parallel, and caches the rows that it returns.

        `inputs` must identify the filter, and all besides the text that decides its result.
        """
        search = partial(_search_part, self.store, find, version, inputs)
        for rows, found in zip(self.rows, map_parts(search, self.texts, label, "parts"), strict=True):
            yield rows.start + np.array(found, np.int64)


class Filter(NamedTuple):
    """A rule that keeps documents out of both the training and the held-out samples."""

    name: str
    reason: str
    """Reports count the dropped documents under these words."""
    find: Callable[[FilterInput], Iterable[np.ndarray]]
    """Yields the numbers of the documents to drop."""
    is_on: Callable[[CorpusSettings], object] = lambda settings: True
    version: int | None = None
    """While the filter is on, this is part of the key of preprocess. Raise it when the filter drops other rows."""


def _search_part(store: Store, find: FindRows, version: int, inputs: dict[str, str], part: TextPart) -> list[int]:
    def build(folder: Path) -> dict[str, list[int]]:
        return {"rows": find(part.read()["text"].to_pylist())}

    spec = Spec(FILTER_RESULTS, version, inputs={"text": part.entry.sha256, **inputs})
    return list(store.build(spec, build).counters["rows"])
