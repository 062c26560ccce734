"""Measures how the shuffle scales from 100 parts to 1,000, with and without length bins.

    python benchmarks/shuffle.py --data DIR [--json]

A part has the usual 1.5 million tokens, in pairs of up to 128 from DIR's Wikipedia text. All parts are links to one
file, which makes no difference to the work. Each shuffle has a new process, and is timed by its CPU time. The figure
for 100 parts is the mean of a run before the large one and a run after it. The shards need 3 GB of disk.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import VOCABULARY, arguments, report, result, wikipedia_files
from data_stages import run_stages

from bert_core.cluster.inputs import Input
from bert_core.settings import BalanceSettings
from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Store
from corpus.balance import BalanceJob
from corpus.samples.part_files import read_part, write_part
from corpus.samples.ragged_arrays import flatten, take_rows
from corpus.samples.sample_parts import GROUP_TOKENS
from corpus.shards import INPUT_IDS, TRAIN

FEW, MANY = 100, 1000
CASES = {"1000-parts": [], "1000-parts-in-bins": ["samples.bin_size=16"]}


def write_usual_part(data: Path, folder: Path, overrides: list[str]) -> Path:
    settings = resolve_settings("bert-tiny", ["samples.objective=mlm-nsp", "samples.length=128", *overrides])
    samples, _ = run_stages(wikipedia_files(data), data / VOCABULARY, Store(folder / "store"), settings)
    rows = read_part(samples.paths(f"{TRAIN}/")[0])
    count = len(rows) * GROUP_TOKENS // len(flatten(rows[INPUT_IDS])[0])
    write_part(take_rows(rows, np.arange(count) * len(rows) // count), folder / "part.arrow")
    return folder / "part.arrow"


def shuffle(part: Path, count: int) -> tuple[float, int]:
    """Returns the CPU seconds, and the greatest resident size of this process in megabytes."""
    with tempfile.TemporaryDirectory(dir=part.parent) as name:
        parts = [Path(name) / f"{number}.arrow" for number in range(count)]
        for link in parts:
            os.link(part, link)
        files, tokens = Input(path=Path(name), names=[link.name for link in parts]), count * GROUP_TOKENS
        job = BalanceJob(parts=files, tokens=tokens, settings=BalanceSettings(), folder=Path(name))
        started = time.process_time()
        job.run()
        seconds = time.process_time() - started
    return seconds, int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


def main() -> None:
    options, results = arguments(__doc__), []
    for case, overrides in CASES.items():
        with (
            tempfile.TemporaryDirectory() as name,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh,
        ):
            part = write_usual_part(options.data, Path(name), overrides)
            before, many, after = fresh.map(shuffle, [part] * 3, [FEW, MANY, FEW])
        seconds = [statistics.mean([before[0], after[0]]), many[0]]
        figures = {"cpu_seconds": [round(each, 1) for each in seconds], "peak_mb": [max(before[1], after[1]), many[1]]}
        results.append(result(case, f"{FEW} parts", MANY / seconds[1], FEW / seconds[0], "parts/s") | figures)
        if not options.json:
            print(f"{case}, for {FEW} and {MANY:,} parts: {figures}")
    report(results, options.json)


if __name__ == "__main__":
    main()
