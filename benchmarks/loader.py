"""Times the loaders alone, on one core. preprocess.py says how to install LDDL.

    python benchmarks/loader.py --data DIR [--lddl-python PYTHON] [--json]

`ShardLoader` and LDDL's loader each read one epoch of the same LDDL shards, in batches of 64.

Training's own loader draws masks, as does transformers' collator on rows that are already in memory.
Ours reads Parquet, shuffles, deals, masks and fills fixed shapes, in a process of its own for each case. It reads as
many tokens from the shards as they are and from each named 100 times, to show that its memory does not follow them.
"""

import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import torch
from common import HERE, VOCABULARY, argument_parser, in_turn, report, result, run_on_one_core, wikipedia_files
from data_stages import run_stages

from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Store
from corpus.formats.convert import Conversion, Target
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import shards_at
from corpus.preprocess import TOKENIZER
from corpus.samples.masking import Masker
from corpus.shards import INPUT_IDS
from corpus.tokenizer.files import load_vocabulary
from training.data.batch import Capacity
from training.data.loader import MaskedSteps, SampleStream
from training.engine.ranks import Ranks
from training.shard_loader import ShardLoader

BATCH_SIZE, OUR_TOKENS, THEIR_STEPS = 256, 100_000_000, 30
LDDL_CASES = {
    "lddl-512-binned-masked": [],
    "lddl-128": ["samples.length=128", "samples.static_masks=false", "samples.bin_size=null", "samples.duplicates=1"],
}


def ours(shards: list[Path], tokenizer: Path, whole_words: bool) -> tuple[float, int]:
    """Returns the tokens read in a second, and the most memory that the process gained."""
    torch.set_num_threads(1)
    process = psutil.Process()
    before = most = process.memory_info().rss
    started, stream, tokens, position = time.perf_counter(), SampleStream(shards, 0), 0, 0
    masked = MaskedSteps(
        Masker(load_vocabulary(tokenizer), 0.15, whole_words), Ranks(torch.device("cpu")), Capacity(65536)
    )
    masked = masked.in_fixed_shapes(stream.take(0, 4096), BATCH_SIZE)
    while tokens < OUR_TOKENS:
        tokens += int(masked(stream.select(position, BATCH_SIZE)).lengths.sum())
        position += BATCH_SIZE
        most = max(most, process.memory_info().rss)
    return tokens / (time.perf_counter() - started), most - before


def theirs(shards: list[Path], tokenizer: Path) -> float:
    import transformers

    torch.set_num_threads(1)
    collate = transformers.DataCollatorForLanguageModeling(transformers.AutoTokenizer.from_pretrained(tokenizer))
    rows = SampleStream(shards, 0).take(0, THEIR_STEPS * BATCH_SIZE).select([INPUT_IDS]).to_pylist()
    started = time.perf_counter()
    for first in range(0, len(rows), BATCH_SIZE):
        collate(rows[first : first + BATCH_SIZE])
    return sum(len(row[INPUT_IDS]) for row in rows) / (time.perf_counter() - started)


def our_epoch(shards: Path, vocabulary: Path) -> float:
    torch.set_num_threads(1)
    loader = ShardLoader(shards, vocabulary)
    started = time.perf_counter()
    return sum(len(batch["input_ids"]) for batch in loader) / (time.perf_counter() - started)


def their_epoch(python: Path, shards: Path, vocabulary: Path) -> float:
    output = run_on_one_core([python, HERE / "peers/lddl_loader.py", shards, vocabulary]).output
    epoch = json.loads(output.splitlines()[-1])
    return float(epoch["samples"] / epoch["seconds"])


def against_lddl(case: str, data: Path, python: Path, fresh: ProcessPoolExecutor) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        store, shards, vocabulary = Store(Path(name, "store")), Path(name, "lddl"), data / VOCABULARY
        settings = resolve_settings("lddl-phase2", ["samples.duplicates=2", "balance.shards=4", *LDDL_CASES[case]])
        samples, native = run_stages(wikipedia_files(data), vocabulary, store, settings)
        shards.mkdir()
        Conversion(shards_at(str(native.folder)), Target(to="lddl"), Lexicon(samples.folder / TOKENIZER)).run(shards)
        mine, peer = in_turn(
            3,
            lambda: fresh.submit(our_epoch, shards, vocabulary).result(),
            lambda: their_epoch(python, shards, vocabulary),
        )
    return result(case, "LDDL", mine, peer, "samples/s")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--lddl-python", type=lambda path: Path(path).absolute(), metavar="PYTHON")
    options, results = parser.parse_args(), []
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
        for case in LDDL_CASES if options.lddl_python else []:
            results.append(against_lddl(case, options.data, options.lddl_python, fresh))
        texts, settings = wikipedia_files(options.data), resolve_settings("bert-base")
        samples, output = run_stages(texts, options.data / VOCABULARY, Store(Path(folder)), settings)
        shards, tokenizer = output.read(), samples.folder / TOKENIZER
        peer = theirs(shards, tokenizer)
        cases = {"loader": (1, False), "loader-100-times-the-shards": (100, False), "loader-whole-words": (1, True)}
        for name, (copies, whole_words) in cases.items():
            speed, memory = fresh.submit(ours, shards * copies, tokenizer, whole_words).result()
            results.append(result(name, "transformers", speed, peer, "tokens/s") | {"megabytes": memory // 10**6})
    report(results, options.json)


if __name__ == "__main__":
    main()
