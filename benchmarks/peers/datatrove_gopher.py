"""Runs datatrove's two Gopher filters over JSON Lines, and prints the CPU seconds and which documents they keep."""

import json
import sys
import time
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter


def main(source: str) -> None:
    with Path(source).open(encoding="utf-8") as lines:
        documents = [Document(json.loads(line)["text"], str(number)) for number, line in enumerate(lines)]
    filters = [GopherRepetitionFilter(), GopherQualityFilter()]
    for each in filters:  # The first call loads spaCy's tokenizer, which is not timed.
        each.filter(Document("These words warm up the tokenizer.", "warm-up"))
    started = time.process_time()
    kept = [all(each.filter(document) is True for each in filters) for document in documents]
    print(json.dumps({"seconds": time.process_time() - started, "kept": kept}))


if __name__ == "__main__":
    main(*sys.argv[1:])
