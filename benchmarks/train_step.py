"""Whole training steps, ours against transformers' `BertForMaskedLM`: same weights, text and threads, timed in turn.

    python benchmarks/train_step.py --data DIR [--json]

DIR holds `text/enwiki-doc` (WikiExtractor files) and `formats/google-bert/vocab.txt`.
A step is masking, forward, backward, clipping and AdamW. Only real tokens count.
"""

import copy
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from common import VOCABULARY, arguments, in_turn, report, result
from data_stages import run_stages

from bert_core.options import resolve_settings
from bert_core.settings import Settings
from bert_core.store import Store
from corpus.masking import Masker
from corpus.preprocess import TOKENIZER
from corpus.shards import INPUT_IDS
from corpus.tokenizer import load_vocabulary
from training.loader import MaskedSteps, SampleStream
from training.loop import train_steps
from training.model.build import pretraining_model
from training.model.heads import Pretrainer
from training.optimizer import make_optimizer
from training.ranks import Ranks

WARM_UP_STEPS, ROUNDS, STEPS_PER_ROUND = 2, 5, 2


class Case(NamedTuple):
    name: str
    layers: int
    hidden_size: int
    length: int
    batch_size: int


CASES = [Case("mini-128", 4, 256, 128, 32)]


def settings_of(case: Case) -> Settings:
    """Dropout is BERT's own, 0.1 everywhere, on both sides."""
    values = {
        "samples.objective": "mlm",
        "samples.length": case.length,
        "model.layers": case.layers,
        "model.hidden_size": case.hidden_size,
        "train.batch_size": case.batch_size,
        "train.learning_rate": 1e-4,
    }
    return resolve_settings("bert-tiny", [f"{name}={value}" for name, value in values.items()])


def our_steps(model: Any, stream: SampleStream, settings: Settings, tokenizer: Path) -> Iterator[int]:
    ranks, train = Ranks(torch.device("cpu")), settings.train
    masked = MaskedSteps(Masker(load_vocabulary(tokenizer), train.mask_rate), ranks, ranks.default_micro_batch_tokens)
    ours = Pretrainer(model)
    for step in train_steps(
        ours,
        make_optimizer(ours, train),
        lambda number: masked(stream.take(number * train.batch_size, train.batch_size)),
        train,
        ranks,
    ):
        yield step.tokens


def their_steps(model: Any, stream: SampleStream, settings: Settings, tokenizer: Path) -> Iterator[int]:
    """As its users tune it: SDPA, padding only to the batch's longest row, and fused AdamW."""
    train = settings.train
    collate = transformers.DataCollatorForLanguageModeling(
        transformers.AutoTokenizer.from_pretrained(tokenizer), mlm_probability=train.mask_rate
    )
    optimizer = make_optimizer(model, train)
    model.train()
    for step in range(train.steps):
        rows = stream.take(step * train.batch_size, train.batch_size)[INPUT_IDS].to_pylist()
        model(**collate([{"input_ids": row} for row in rows])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), train.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        yield sum(map(len, rows))


def tokens_per_second(steps: Iterator[int], count: int) -> float:
    started = time.perf_counter()
    tokens = sum(next(steps) for _ in range(count))
    return tokens / (time.perf_counter() - started)


def measure(case: Case, data: Path) -> dict[str, Any]:
    settings = settings_of(case)
    with tempfile.TemporaryDirectory() as name:
        text = data / "text/enwiki-doc/AA/wiki_00.bz2"
        samples, shards = run_stages(text, data / VOCABULARY, Store(Path(name)), settings)
        stream, tokenizer = SampleStream(shards.read(), seed=0), samples.folder / TOKENIZER
        model = pretraining_model(settings, load_vocabulary(tokenizer))
        sides = [steps(copy.deepcopy(model), stream, settings, tokenizer) for steps in (our_steps, their_steps)]
        for side in sides:
            tokens_per_second(side, WARM_UP_STEPS)
        ours, theirs = in_turn(ROUNDS, *(partial(tokens_per_second, side, STEPS_PER_ROUND) for side in sides))
    return result(case.name, "transformers", ours, theirs, "tokens/s")


def main() -> None:
    options = arguments(__doc__)
    report([measure(case, options.data) for case in CASES], options.json)


if __name__ == "__main__":
    main()
