"""Measures how preprocess and balance on Ray grow with the text, the files and the parts, and speed up with the cores.

    python benchmarks/scaling.py --data DIR [text] [files] [parts] [cores] [--json]

The documents are made of paragraphs drawn at random from DIR's Wikipedia text, so many share some. The samples are
bert-base's pairs, and near copies are removed. The CPU time is that of all processes, without starting Ray.
`parts` makes 7 GB of text, and needs 35 GB of disk.
"""

import json
import os
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from common import VOCABULARY, case_arguments, wikipedia_documents
from data_stages import run_stages

from bert_core.cluster.jobs import DevicesJob
from bert_core.cluster.ray_handle import RayHandle
from bert_core.files import bytes_in
from bert_core.settings.options import resolve_settings
from bert_core.workspace import Workspace
from corpus.shards import TRAIN


class Size(NamedTuple):
    files: int
    bytes_each: int
    cores: int = 2


CASES = {
    "text": (Size(1, 10**8), Size(1, 10**9)),
    "files": (Size(2000, 1), Size(20_000, 1)),  # Each file has one document.
    "parts": (Size(100, 7_200_000), Size(1000, 7_200_000)),  # Each file is one part of text.
    "cores": (Size(1, 10**9), Size(1, 10**9, cores=1)),
}


def write_corpus(data: Path, size: Size, folder: Path) -> list[Path]:
    lines = [line for document in wikipedia_documents(data) for line in document.split("\n")]
    paragraphs = [json.dumps(line, ensure_ascii=False)[1:-1].encode() for line in lines]
    draw, paths = random.Random(0), [folder / f"{number:05}.jsonl" for number in range(size.files)]
    for path in paths:
        with path.open("wb") as file:
            while file.tell() < size.bytes_each:
                file.write(b'{"text": "%b"}\n' % rb"\n".join(draw.sample(paragraphs, 12)))
    return paths


def cpu_seconds() -> float:
    """Adds up this process and its descendants. The time of one that has ended is found with its parent."""
    return sum(sum(each.cpu_times()[:4]) for each in [psutil.Process(), *psutil.Process().children(recursive=True)])


def peak_megabytes(name: str) -> int:
    """Returns the greatest resident size that any descendant with `name` in its command line has had."""
    children = psutil.Process().children(recursive=True)
    statuses = [
        Path(f"/proc/{child.pid}/status").read_text() for child in children if name in " ".join(child.cmdline())
    ]
    return max(int(status.partition("VmHWM:")[2].split()[0]) // 1024 for status in statuses)


def measure(data: Path, size: Size) -> dict[str, Any]:
    settings, all_cores = resolve_settings("bert-base", ["corpus.near_duplicates=0.8"]), os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(all_cores)[: size.cores])  # Ray's processes inherit this
    with (
        tempfile.TemporaryDirectory() as name,
        closing(RayHandle(workspace := Workspace(Path(name)), None)) as ray,
    ):
        files = write_corpus(data, size, Path(name))
        ray.call(DevicesJob())  # The first call starts Ray.
        started, used = time.perf_counter(), cpu_seconds()
        samples, shards = run_stages(files, data / VOCABULARY, workspace.store, settings, ray.call)
        figures = {
            "files": size.files,
            "megabytes": sum(file.stat().st_size for file in files) // 10**6,
            "parts": len(samples.entries(f"{TRAIN}/")),
            "cores": size.cores,
            "seconds": round(time.perf_counter() - started, 1),
            "cpu_seconds": round(cpu_seconds() - used, 1),
            "worker_peak_mb": peak_megabytes("ray::IDLE"),
            "driver_peak_mb": peak_megabytes("ray_entry"),
            "store_mb": bytes_in(workspace.store.root) // 10**6,
            "shards": shards.digest()[:12],
        }
    os.sched_setaffinity(0, all_cores)
    return figures


def main() -> None:
    options = case_arguments(__doc__, list(CASES))
    measured: dict[Size, dict[str, Any]] = {}
    results = []
    for case in options.cases:
        measured |= {size: measure(options.data, size) for size in CASES[case] if size not in measured}
        first, second = (measured[size] for size in CASES[case])
        unit = "seconds" if case == "cores" else "cpu_seconds"
        results.append(
            {"case": case, "unit": unit, "ratio": round(second[unit] / first[unit], 2), "runs": [first, second]}
        )
        if not options.json:
            print(f"{case}: {results[-1]['ratio']} times the {unit}\n  {first}\n  {second}", flush=True)
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
