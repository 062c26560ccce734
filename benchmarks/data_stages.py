"""Runs preprocess and balance as the flow does, without Prefect: data_stages.py TEXT VOCABULARY HOME SETTING..."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from bert_core.cluster.inputs import Input
from bert_core.cluster.jobs import Job, carry_out
from bert_core.settings import Settings
from bert_core.settings.options import resolve_settings
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, Store
from corpus.balance import BalanceJob
from corpus.preprocess import PreprocessJob
from corpus.shards import TRAIN
from corpus.sources.files import CorpusFile
from corpus.tokenizer.importing import import_tokenizer


def run_stages(
    texts: list[Path],
    vocabulary: Path | None,
    store: Store,
    settings: Settings,
    run: Callable[[Job], Counters] = carry_out,
) -> tuple[Output, Output]:
    """Returns the samples and the shards. `run` carries out each job, by default in this process."""
    files = [CorpusFile.local(text, digest) for text, digest in store.digests_of(texts).items()]
    key = import_tokenizer(store, str(vocabulary)).manifest.key if vocabulary else None

    def make_samples(folder: Path) -> Counters:
        return run(PreprocessJob(store=store, folder=folder, settings=settings, files=files, tokenizer_key=key))

    def make_shards(folder: Path) -> Counters:
        parts, tokens = Input.of(samples, TRAIN), samples.counters["train_tokens"]
        return run(BalanceJob(parts=parts, tokens=tokens, settings=settings.balance, folder=folder))

    samples = store.build(Spec("preprocess", 1), make_samples)
    return samples, store.build(Spec("balance", 1), make_shards)


if __name__ == "__main__":
    started = time.perf_counter()
    text, vocabulary, home = map(Path, sys.argv[1:4])
    run_stages([text], vocabulary, Store(home), resolve_settings("bert-tiny", sys.argv[4:]))
    print(time.perf_counter() - started)
