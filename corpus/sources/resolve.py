"""Turns the sources that the user named into files, pinning those whose meaning changes with time."""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pydantic import BaseModel

from bert_core.errors import Problems, UserError
from bert_core.events import warn
from bert_core.settings import CorpusSettings
from bert_core.storage.store import Store
from corpus.readers.plain_text import SMALL_FILE_BYTES
from corpus.sources import http, hub, local, python_docs, s3, wikipedia
from corpus.sources.files import Checksum, SourceFile
from corpus.sources.wikipedia import Dump

_FORMS = "wikipedia:LANG, an https://, s3:// or hf://datasets/ URL, a file, a folder or a glob"


class Pins(BaseModel):
    """The Wikipedia dumps and the Hub's files that a run's sources meant when it began."""

    dumps: dict[str, Dump] = {}
    data_sets: dict[str, list[SourceFile]] = {}


_shared_pins: ContextVar[Pins] = ContextVar("shared_pins")


@contextmanager
def sharing_pins() -> Iterator[None]:
    """Gives every run inside the block the dumps and files that the first one got, so that the runs can be compared."""
    token = _shared_pins.set(Pins())
    try:
        yield
    finally:
        _shared_pins.reset(token)


def is_local(source: str) -> bool:
    is_url = re.match(r"(?!file:)\w+://", source)
    return not (is_url or source == python_docs.NAME or wikipedia.is_wikipedia(source))


def require_sources(corpus: CorpusSettings) -> None:
    if not corpus.sources:
        raise UserError(f"There is no corpus. Give --corpus: {_FORMS}.")


def pin(corpus: CorpusSettings, pinned: Pins) -> Pins:
    """Resolves the sources whose meaning moves with time, unless `pinned` has them."""
    pins, shared, problems = Pins(), _shared_pins.get(Pins()), Problems()
    dumps, data_sets = pinned.dumps | shared.dumps, pinned.data_sets | shared.data_sets
    for source in corpus.sources:
        with problems.noted():
            if wikipedia.is_wikipedia(source):
                pins.dumps[source] = dumps.get(source) or wikipedia.find_dump(source, corpus.mirror)
            elif source.startswith(hub.PREFIX):
                pins.data_sets[source] = data_sets.get(source) or hub.list_files(source)
    problems.raise_any()
    shared.dumps |= pins.dumps
    shared.data_sets |= pins.data_sets
    return pins


def resolve(corpus: CorpusSettings, pins: Pins, store: Store, only: Container[str] | None = None) -> list[SourceFile]:
    """Returns every file once, in the order of the sources, or `only` the files at those locations."""
    files: dict[str, SourceFile] = {}
    problems = Problems()
    for source, weight in zip(corpus.sources, corpus.weights or [1.0] * len(corpus.sources), strict=True):
        found = []
        with problems.noted():
            found = [file for file in _files_of(source, corpus, pins, store) if only is None or file.location in only]
        known = (files[file.location] for file in found if file.location in files)
        if other := next((file for file in known if file.weight != weight), None):
            warn(f"{other.location} has the weight of an earlier source. To give it {weight:g}, name {source} first.")
        for file in found:
            # This flag is in the file's key, so it is off for a large file, which stays cached when another joins it.
            among_many = len(found) > 1 and (file.size or 0) < SMALL_FILE_BYTES
            files.setdefault(file.location, file.model_copy(update={"weight": weight, "among_many": among_many}))
    problems.raise_any()
    return list(files.values())


def _files_of(source: str, corpus: CorpusSettings, pins: Pins, store: Store) -> list[SourceFile]:
    if is_local(source):
        return [
            SourceFile(
                transport="local",
                location=str(path),
                size=path.stat().st_size,
                checksum=Checksum(algorithm="sha256", digest=digest),
            )
            for path, digest in store.digests_of(local.list_files(source)).items()
        ]
    if source in pins.dumps:
        return pins.dumps[source].on(corpus.mirror)
    if source in pins.data_sets:
        return pins.data_sets[source]
    if source == python_docs.NAME:
        return [python_docs.describe()]
    if source.lower().startswith(("https://", "http://")):
        return [http.describe(source)]
    if source.lower().startswith("s3://"):
        return s3.list_files(source)
    raise UserError(f"Cannot read a corpus from {source}. Give {_FORMS}.")
