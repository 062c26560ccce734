"""Removes near copies with datatrove's four steps: datatrove_minhash.py JSON_LINES WORK_FOLDER.

It prints the seconds, without imports, reading and loading the word splitter, and the rows that were removed.
"""

import json
import sys
import time
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline.dedup import minhash

if __name__ == "__main__":
    source, work = map(Path, sys.argv[1:])
    with source.open() as lines:
        documents = [Document(json.loads(line)["text"], str(row)) for row, line in enumerate(lines)]
    signatures, buckets, removed = (str(work / name) for name in ("signatures", "buckets", "removed"))
    config = minhash.MinhashConfig()
    signer = minhash.MinhashDedupSignature(signatures, config)
    signer.get_shingles("This loads the word splitter.")

    started = time.perf_counter()
    signer.run(documents)
    for bucket in range(config.num_buckets):
        minhash.MinhashDedupBuckets(signatures, buckets, config=config).run(None, bucket, config.num_buckets)
    minhash.MinhashDedupCluster(buckets, removed, config=config).run()
    kept = {int(document.id) for document in minhash.MinhashDedupFilter(removed).run(iter(documents))}
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "removed": sorted(set(range(len(documents))) - kept)}))
