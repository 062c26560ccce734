"""Times and scores the removal of near copies against datatrove's MinHash, each on one core and in turn.

    python -m venv datatrove && datatrove/bin/pip install datatrove==0.10.1 spacy 'xxhash<4' regex nltk tokenizers
    python benchmarks/near_duplicates.py --data DIR --datatrove-python datatrove/bin/python [--json]

DIR holds `web/reuters`, whose `similar-pairs.tsv` lists every pair with a Jaccard similarity of 0.5 or more. Both sides
go from extracted text to the documents to remove, and write their sketches to the disk. Imports are left out, and the
result is the median of three rounds. A pair counts as found if one of its two articles is removed.
"""

import csv
import gzip
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import HERE, arguments, compared, in_turn, report, run_on_one_core

from bert_core.files import file_digest
from bert_core.storage.store import Store
from corpus import extract
from corpus.filters.minhash import SKETCH_FILE, sketch
from corpus.filters.near_duplicates import NearCopies
from corpus.sources.files import CorpusFile
from corpus.tokenizer.encode import TextPart

THRESHOLD, ROUNDS = 0.8, 3


def ours(source: Path, work: Path) -> dict[str, Any]:
    store = Store(work)
    (bundle,) = extract.bundles_of(store, [CorpusFile.local(source, file_digest(source))])
    text = extract.extract(store, bundle)
    (entry,) = text.manifest.files

    started = time.perf_counter()
    sketches = sketch(store, TextPart(text, entry)).read_file(SKETCH_FILE)
    search = NearCopies([sketches], [range(text.counters["documents"])], work)
    removed = np.concatenate(list(search.of_earlier_documents(THRESHOLD, lambda rows: np.ones(len(rows), bool))))
    return {"seconds": time.perf_counter() - started, "removed": removed.tolist()}


def theirs(python: Path, source: Path, work: Path) -> dict[str, Any]:
    return dict(json.loads(run_on_one_core([python, HERE / "peers/datatrove_minhash.py", source, work]).output))


def score(removed: set[str], pairs: list[dict[str, str]]) -> dict[str, int]:
    close = [pair for pair in pairs if float(pair["jaccard"]) >= 0.9]
    return {
        "removed": len(removed),
        "pairs_from_0.9": len(close),
        "found": sum(bool({pair["id1"], pair["id2"]} & removed) for pair in close),
        "removed_below_0.5": len(removed - {pair[side] for pair in pairs for side in ("id1", "id2")}),
    }


def main() -> None:
    options = arguments(__doc__, "--datatrove-python")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    lines = gzip.decompress((options.data / "web/reuters/articles.jsonl.gz").read_bytes())
    articles = list(map(json.loads, lines.splitlines()))
    with (options.data / "web/reuters/similar-pairs.tsv").open() as file:
        pairs = list(csv.DictReader(file, delimiter="\t"))
    scores = {}
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "articles.jsonl")).write_bytes(lines)

        def timed(side: str) -> float:
            work = Path(tempfile.mkdtemp(dir=name))
            outcome = ours(source, work) if side == "ours" else theirs(options.datatrove_python, source, work)
            scores[side] = score({str(articles[row]["id"]) for row in outcome["removed"]}, pairs)
            return float(outcome["seconds"])

        seconds = in_turn(ROUNDS, lambda: timed("ours"), lambda: timed("theirs"))
    megabytes = sum(len(article["text"].encode()) for article in articles) / 1e6
    report([compared("near-duplicates", "datatrove", megabytes, *seconds) | {"scores": scores}], options.json)
    for side, figures in {} if options.json else scores.items():
        print(f"{side}: {figures}")


if __name__ == "__main__":
    main()
