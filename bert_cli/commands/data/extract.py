"""Implements `bert-pipeline extract`, which prints a corpus's documents, or what is dropped of it, as JSON Lines."""

import json
import sys
from pathlib import PurePosixPath

from bert_core.errors import UserError
from bert_core.events import Event, Notice, listening
from bert_core.settings import CorpusSettings
from bert_core.workspace import Workspace
from corpus.download import Downloader
from corpus.filters.drops import Drops
from corpus.readers import document_id
from corpus.sources import resolve


class PrintedDrops(Drops):
    """Prints each drop as it is counted. What a reader drops has no id of its own, and gets its file's name."""

    file_name: str = ""

    def add(self, reason: str, example: str = "", count: int = 1) -> None:
        if count:
            self.add_text(reason, example, PurePosixPath(self.file_name).name, count)

    def add_text(self, reason: str, text: str, document_id: str, count: int = 1) -> None:
        super().add(reason, text, count)
        _print_line({"id": document_id, "reason": reason, "text": text})


def print_documents(corpus: CorpusSettings, dropped: bool = False) -> None:
    store = Workspace.current().store
    with listening(_print_warning):
        sources = resolve.resolve(corpus, resolve.pin(corpus, resolve.Pins()), store)
    drops, count = PrintedDrops() if dropped else Drops(), 0
    for file in Downloader(store, corpus, sources).fetch_all():
        if isinstance(drops, PrintedDrops):
            drops.file_name = file.name
        for document in file.documents(drops):
            if not dropped:
                _print_line({"id": document_id(document, file.name), "text": document.text})
            count += 1
    sys.stdout.flush()
    for warning in drops.warnings(count):
        print(f"Warning: {warning}", file=sys.stderr)
    if not count and not (dropped and drops.counts):
        raise UserError(f"The corpus is empty: no text in {corpus.sources[0]}{drops.aside()}.")
    print(f"Documents: {count:,}{drops.aside()}", file=sys.stderr)


def _print_warning(event: Event) -> None:
    if isinstance(event, Notice) and event.warning:
        print(f"Warning: {event.text}", file=sys.stderr)


def _print_line(fields: dict[str, str]) -> None:
    sys.stdout.buffer.write(json.dumps(fields, ensure_ascii=False).encode(errors="replace") + b"\n")
