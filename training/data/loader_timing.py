"""Times the padded loader with no model behind it, for `train.mode=loader`."""

import time
from itertools import islice
from pathlib import Path

from bert_core.events import Progress, emit
from bert_core.results.training import LoaderTiming
from bert_core.settings import TrainSettings
from training.shard_loader import ShardLoader


def time_loader(shards: Path, tokenizer: Path, train: TrainSettings) -> LoaderTiming:
    """Loads `train.steps` batches of LDDL's default size, or one epoch, as the first of `train.workers` ranks."""
    loader = ShardLoader(shards, tokenizer, rank=0, world_size=train.workers or 1, mask_rate=train.mask_rate)
    batches, samples, tokens, places = min(train.steps, len(loader)), 0, 0, 0
    started = time.perf_counter()
    for number, batch in enumerate(islice(loader, batches), 1):
        is_token = batch["attention_mask"].numpy()
        samples, tokens, places = samples + len(is_token), tokens + int(is_token.sum()), places + is_token.size
        if number % 100 == 0:
            emit(Progress(label="Loading", done=number, total=batches, unit="batches"))
    seconds = time.perf_counter() - started
    return LoaderTiming(
        batches=batches,
        batch_size=loader.batch_size,
        samples=samples,
        samples_per_second=samples / seconds,
        tokens_per_second=tokens / seconds,
        padding_share=1 - tokens / places,
    )
