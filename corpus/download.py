"""Brings every source file onto this machine. Each download is an output of its own in the store."""

import threading
import time
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, cast

from bert_core.cluster.inputs import Input
from bert_core.errors import UserError
from bert_core.events import Progress, emit
from bert_core.processes.threads import ThreadPool
from bert_core.settings import CorpusSettings
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Spec, Store
from corpus.readers import VERSION, read_documents
from corpus.readers.files.text_file import TextFile
from corpus.readers.files.verified_file import block_checksums, open_verified
from corpus.readers.options import ReadOptions
from corpus.sources.files import CorpusFile, SourceFile
from corpus.sources.http import RangesIgnored
from corpus.sources.transfer import SMALLEST_STEP_BYTES, FetchOnRead, Transfer

MAX_CONNECTIONS = 3  # Wikimedia allows one client no more.
FILE = "data"


def cap_settings(max_documents: int | None, options: ReadOptions) -> dict[str, Any]:
    """Returns what decides how much of a file is fetched, for keys. Another version of the readers may need more."""
    return {"max_documents": max_documents, "readers": VERSION, **options.model_dump()} if max_documents else {}


class Downloader:
    def __init__(self, store: Store, corpus: CorpusSettings, sources: list[SourceFile]) -> None:
        self.store = store
        self.corpus = corpus
        self.sources = sources
        self._fetched_bytes: dict[str, int] = {}
        self._reported_at = time.monotonic()
        self._abandoned = threading.Event()

    def fetch_all(self) -> list[CorpusFile]:
        if self.corpus.max_documents:
            files = self._fetch_up_to(self.corpus.max_documents)
        elif all(source.transport == "local" for source in self.sources):  # Threads would only cost time.
            files = [self._fetch(source)[0] for source in self.sources]
        else:
            with ThreadPool(MAX_CONNECTIONS) as pool:
                try:
                    files = [file for file, _ in pool.map(self._fetch, self.sources)]
                finally:
                    self._abandoned.set()
        if done := sum(self._fetched_bytes.values()):
            emit(Progress(label="Downloading", done=done, total=done, unit="bytes"))
        return files

    def _fetch_up_to(self, wanted: int) -> list[CorpusFile]:
        """Fetches one file after another, since only reading a file tells how much of the next is needed."""
        files = []
        for source in self.sources:
            file, found = self._fetch(source, wanted)
            files.append(file)
            wanted -= found
            if not wanted:
                break
        return files

    def _fetch(self, source: SourceFile, wanted: int | None = None) -> tuple[CorpusFile, int]:
        """Returns the file and, if only `wanted` documents are to be read, how many of those it has."""
        if source.transport == "local":
            found, path = 0, Path(source.location)
            if wanted:
                with open_verified(path, block_checksums(path, source.identity)) as stream:
                    found = self._count(stream, source, wanted)
            return self.corpus_file(source, None, wanted if found == wanted else None), found
        settings = cap_settings(wanted, self._options(source))
        spec = Spec("file", 1, settings, {"source": source.identity})
        output = self.store.build(spec, lambda folder: self._transfer(source, folder / FILE, wanted), resume=True)
        found = output.counters["documents"] or 0
        return self.corpus_file(source, spec.key, wanted if found == wanted else None), found

    def corpus_file(self, source: SourceFile, key: str | None, cap: int | None) -> CorpusFile:
        """Describes the download with this `key`, or else the user's own file. Only `cap` documents will be read."""
        fields: dict[str, Any] = {"options": self._options(source), "weight": source.weight, "max_documents": cap}
        if key is None:
            return CorpusFile.local(Path(source.location), source.identity, **fields)
        output = self.store.get("file", key)
        (entry,) = output.manifest.files
        # How many bytes arrived beyond the first documents depends on the network, so those cannot be hashed.
        digest, content = source.identity if cap else entry.sha256, Input.of(output, FILE)
        return CorpusFile(name=source.location, content=content, digest=digest, size=entry.size, **fields)

    def _options(self, source: SourceFile) -> ReadOptions:
        return ReadOptions.of(self.corpus, source.location, among_many=source.among_many)

    def _transfer(self, source: SourceFile, target: Path, wanted: int | None) -> Counters:
        transfer = Transfer(source, target, lambda: self._report(source, target))
        found = None
        if wanted:
            try:
                found = self._fetch_documents(transfer, wanted)
            except UserError:
                target.unlink()  # A later run would resume from the same bad bytes, even from a mended mirror.
                raise
        if not wanted or found != wanted:
            transfer.fetch()
        transfer.verify()
        return {"location": source.location, "whole": transfer.whole, "documents": found}

    def _fetch_documents(self, transfer: Transfer, wanted: int) -> int:
        """Fetches little more than the first documents need, and returns how many of those wanted there are."""
        source = transfer.file
        transfer.fetch(until=SMALLEST_STEP_BYTES)
        with transfer.target.open("rb") as start:
            is_parquet = start.read(4) == b"PAR1"
        if not is_parquet:
            return self._count(cast(BinaryIO, FetchOnRead(transfer)), source, wanted)
        if source.size and not transfer.whole:
            from corpus.sources.parquet_head import fetch_first_documents  # It imports pyarrow, which is slow.

            with suppress(RangesIgnored):
                if fetch_first_documents(source, self._options(source), wanted, transfer.target):
                    return wanted
        transfer.fetch()
        return self._count(transfer.target.open("rb"), source, wanted)

    def _count(self, stream: BinaryIO, source: SourceFile, wanted: int) -> int:
        with stream, closing(read_documents(TextFile(stream, source.location, self._options(source)))) as documents:
            return sum(1 for _ in islice(documents, wanted))

    def _report(self, source: SourceFile, target: Path) -> None:
        if self._abandoned.is_set():
            raise CancelledError
        self._fetched_bytes[source.location] = target.stat().st_size
        if time.monotonic() - self._reported_at > 0.2:
            self._reported_at = time.monotonic()
            sizes = [file.size for file in self.sources if file.transport != "local"]
            total = None if None in sizes or self.corpus.max_documents else sum(filter(None, sizes))
            emit(Progress(label="Downloading", done=sum(list(self._fetched_bytes.values())), total=total, unit="bytes"))
