"""Measures how preprocess and balance scale on Ray, with the size of the corpus and with the cores.

    python benchmarks/scaling.py --data DIR [--json]

The corpus is one file of distinct documents, each made of paragraphs drawn at random from DIR's Wikipedia text.
The samples are bert-base's pairs. Starting Ray is not timed. The larger case needs 5 GB of disk.
"""

import json
import os
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import psutil
from common import VOCABULARY, arguments, report, result, wikipedia_documents
from data_stages import run_stages

from bert_core.cluster.jobs import DevicesJob
from bert_core.cluster.ray_handle import RayHandle
from bert_core.files import files_under
from bert_core.settings.options import resolve_settings
from bert_core.workspace import Workspace

SMALL, LARGE = 100, 1000


def write_corpus(data: Path, megabytes: int, path: Path) -> None:
    paragraphs = [paragraph for document in wikipedia_documents(data) for paragraph in document.split("\n")]
    draw = random.Random(0)
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            text = "\n".join(draw.sample(paragraphs, 12))
            file.write(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")


def peak_megabytes(name: str) -> int:
    """Returns the greatest resident size that any descendant with `name` in its command line has had."""
    children = psutil.Process().children(recursive=True)
    statuses = [
        Path(f"/proc/{child.pid}/status").read_text() for child in children if name in " ".join(child.cmdline())
    ]
    return max(int(status.partition("VmHWM:")[2].split()[0]) // 1024 for status in statuses)


def measure(data: Path, corpus: Path, cores: int) -> dict[str, Any]:
    all_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(all_cores)[:cores])  # Ray's processes inherit this
    with tempfile.TemporaryDirectory() as name, closing(RayHandle(workspace := Workspace(Path(name)), None)) as ray:
        ray.call(DevicesJob())  # The first call starts Ray.
        started = time.perf_counter()
        _, shards = run_stages([corpus], data / VOCABULARY, workspace.store, resolve_settings("bert-base"), ray.call)
        figures = {
            "seconds": round(time.perf_counter() - started, 1),
            "worker_peak_mb": peak_megabytes("ray::IDLE"),
            "driver_peak_mb": peak_megabytes("ray_entry"),
            "store_mb": sum(file.stat().st_size for file in files_under(workspace.store.root)) // 10**6,
            "shards": shards.digest(),
        }
    os.sched_setaffinity(0, all_cores)
    return figures


def main() -> None:
    options = arguments(__doc__)
    with tempfile.TemporaryDirectory() as name:
        corpus = Path(name) / "corpus.jsonl"
        write_corpus(options.data, SMALL, corpus)
        small = measure(options.data, corpus, cores=2)
        write_corpus(options.data, LARGE, corpus)
        large, one_core = (measure(options.data, corpus, cores) for cores in (2, 1))
    speeds = [size / run["seconds"] for size, run in ((SMALL, small), (LARGE, large), (LARGE, one_core))]
    results = [
        result("1-gb", "100 MB", speeds[1], speeds[0], "MB/s") | {"runs": [large, small]},
        result("two-cores", "one core", speeds[1], speeds[2], "MB/s") | {"runs": [large, one_core]},
    ]
    report(results, options.json)
    if not options.json:
        print(f"100 MB: {small}\n1 GB: {large}\n1 GB on one core: {one_core}")


if __name__ == "__main__":
    main()
