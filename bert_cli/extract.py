"""`bert-pipeline extract`."""

import json
import sys
from collections import Counter

from bert_core.errors import UserError
from bert_core.settings import CorpusSettings
from bert_core.workspace import Workspace
from corpus.download import Downloader
from corpus.extract import documents_of
from corpus.readers.document import Drops
from corpus.sources import resolve


def print_documents(corpus: CorpusSettings) -> None:
    store = Workspace.current().store
    sources = resolve.resolve(corpus, resolve.pin_dumps(corpus, {}), store)
    drops: Drops = Counter()
    count = 0
    for file in Downloader(store, corpus, sources).fetch_all():
        for document in documents_of(file, corpus.text_field, drops):
            line = json.dumps({"id": document.id, "text": document.text}, ensure_ascii=False)
            sys.stdout.buffer.write(line.encode(errors="replace") + b"\n")
            count += 1
    sys.stdout.flush()
    dropped = "".join(f"; dropped, {reason}: {number:,}" for reason, number in drops.items())
    if not count:
        raise UserError(f"The corpus is empty: no text in {corpus.sources[0]}{dropped}.")
    print(f"Documents: {count:,}{dropped}", file=sys.stderr)
