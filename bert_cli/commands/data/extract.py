"""Implements `bert-pipeline extract`, which prints a corpus's documents as JSON Lines."""

import json
import sys
from pathlib import PurePosixPath

from bert_core.errors import UserError
from bert_core.settings import CorpusSettings
from bert_core.workspace import Workspace
from corpus.download import Downloader
from corpus.filters.drops import Drops
from corpus.sources import resolve


def print_documents(corpus: CorpusSettings) -> None:
    store = Workspace.current().store
    sources = resolve.resolve(corpus, resolve.pin(corpus, resolve.Pins()), store)
    drops, count = Drops(), 0
    for file in Downloader(store, corpus, sources).fetch_all():
        for document in file.documents(drops):
            identifier = document.id or f"{PurePosixPath(file.name).name}:{document.line}"
            line = json.dumps({"id": identifier, "text": document.text}, ensure_ascii=False)
            sys.stdout.buffer.write(line.encode(errors="replace") + b"\n")
            count += 1
    sys.stdout.flush()
    for warning in drops.warnings():
        print(f"Warning: {warning}", file=sys.stderr)
    if not count:
        raise UserError(f"The corpus is empty: no text in {corpus.sources[0]}{drops.aside()}.")
    print(f"Documents: {count:,}{drops.aside()}", file=sys.stderr)
