"""The loader alone on one core, with dynamic masks, against transformers' collator on rows already in memory.

    python benchmarks/loader.py --data DIR [--json]

Ours reads Parquet, shuffles, deals, masks and fills fixed shapes, in a process of its own for each case. It reads as
many tokens from the shards as they are and from each named 100 times, to show that its memory does not follow them.
"""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import torch
from common import VOCABULARY, arguments, report, result, wikipedia_files
from data_stages import run_stages

from bert_core.options import resolve_settings
from bert_core.store import Store
from corpus.masking import Masker
from corpus.preprocess import TOKENIZER
from corpus.shards import INPUT_IDS
from corpus.tokenizer import load_vocabulary
from training.batch import Room
from training.loader import MaskedSteps, SampleStream
from training.ranks import Ranks

BATCH_SIZE, OUR_TOKENS, THEIR_STEPS = 256, 100_000_000, 30


def ours(shards: list[Path], tokenizer: Path, whole_words: bool) -> tuple[float, int]:
    """Tokens a second, and the most memory that the process gained."""
    torch.set_num_threads(1)
    process = psutil.Process()
    before = most = process.memory_info().rss
    started, stream, tokens, position = time.perf_counter(), SampleStream(shards, 0), 0, 0
    masked = MaskedSteps(Masker(load_vocabulary(tokenizer), 0.15, whole_words), Ranks(torch.device("cpu")), Room(65536))
    masked = masked.in_fixed_shapes(stream.take(0, 4096), BATCH_SIZE)
    while tokens < OUR_TOKENS:
        tokens += int(masked(stream.take(position, BATCH_SIZE)).lengths.sum())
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


def main() -> None:
    options, results = arguments(__doc__), []
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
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
