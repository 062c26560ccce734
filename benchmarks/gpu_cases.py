"""The models and rows on which a GPU is checked and timed, and the stopwatch. The rows are random tokens."""

import gc
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
import transformers
from common import in_turn
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from bert_core.families import FAMILIES
from bert_core.settings import TrainSettings
from corpus.samples.masking import Masker, scramble
from corpus.samples.ragged_arrays import list_array, offsets_of
from corpus.shards import INPUT_IDS, NEXT_SENTENCE_LABEL, SECOND_SEGMENT
from corpus.tokenizer.files import Vocabulary
from training.data.batch import IGNORED, Batch, Capacity
from training.data.loader import MASK_SEED, MaskedSteps
from training.engine.ranks import Ranks
from training.engine.step_runner import STEPS_AHEAD, StepRunner
from training.model.costs import RunSize
from training.model.sizes import ModelShape
from training.objectives.masked_lm import pretraining_runner

ROUNDS = 3
WARM_UP_STEPS, STEPS_PER_ROUND = 4, 5 * STEPS_AHEAD
"""The loader gets ahead while the peer has its turn. A slow one shows only in a round much longer than that lead."""
LONG_RUN = RunSize(steps=10**6, tokens=10**12)
PAIRS_OF_512 = [5, 64, 90, 130, 190, 288, 405] + [512] * 14
CHUNKS_OF_1024 = [3, 217, 410, 625, 840] + [1024] * 16
"""These are the 5% quantiles of the lengths that preprocess makes from English Wikipedia."""


class GpuCase(NamedTuple):
    config: Any
    quantiles: list[int]
    mask_rate: float
    peer_rows: int
    """One of the peer's passes takes this many rows on a card with 80 GB."""

    @property
    def has_pairs(self) -> bool:
        return FAMILIES[self.config.model_type].has_next_sentence_head

    @property
    def shape(self) -> ModelShape:
        return ModelShape.of(self.config.to_dict())

    def model(self, **changes: Any) -> Any:
        config = type(self.config)(**self.config.to_dict() | {"layer_types": None} | changes)
        kind: Any = transformers.AutoModelForPreTraining if self.has_pairs else transformers.AutoModelForMaskedLM
        torch.manual_seed(0)
        return kind.from_config(config, attn_implementation="sdpa")

    def rows(self, count: int) -> pa.Table:
        draw = np.random.default_rng(0)
        lengths = np.interp(draw.random(count), np.linspace(0, 1, len(self.quantiles)), self.quantiles).astype(int)
        ids = draw.integers(5, self.config.vocab_size, lengths.sum(), np.int32)
        pairs = {SECOND_SEGMENT: lengths // 2, NEXT_SENTENCE_LABEL: draw.integers(0, 2, count)}
        columns = {INPUT_IDS: list_array(ids, offsets_of(lengths)), MASK_SEED: scramble(np.arange(count))}
        return pa.table(columns | (pairs if self.has_pairs else {}))

    def batches(self, train: TrainSettings) -> list[pa.Table]:
        rows = self.rows(train.steps * train.batch_size)
        return [pa.Table.from_batches([batch]) for batch in rows.to_batches(train.batch_size)]

    def loader(self, device: torch.device, capacity: Capacity) -> MaskedSteps:
        nowhere = np.zeros(self.config.vocab_size, bool)
        vocabulary = Vocabulary(self.config.vocab_size, 0, 1, 2, 3, 4, continues_word=nowhere, ends_word=nowhere)
        return MaskedSteps(Masker(vocabulary, self.mask_rate), Ranks(device), capacity)


def cases(**changes: int) -> dict[str, GpuCase]:
    bert = {"attention_probs_dropout_prob": 0.0}
    modern = {"sparse_prediction": True} | {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    large = {"num_hidden_layers": 24, "hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096}
    config = transformers.AutoConfig.for_model
    return {
        "base-512": GpuCase(config("bert", **bert | changes), PAIRS_OF_512, 0.15, 64),
        "modern-base-1024": GpuCase(config("modernbert", **modern | changes), CHUNKS_OF_1024, 0.3, 32),
        "large-512": GpuCase(config("bert", **bert | large | changes), PAIRS_OF_512, 0.15, 64),
    }


def toy_cases() -> dict[str, GpuCase]:
    return cases(num_hidden_layers=2, hidden_size=16, num_attention_heads=2, intermediate_size=16, vocab_size=99)


def padded(batch: Batch, length: int) -> dict[str, Tensor]:
    """Returns the peer's inputs. All are padded to one length, so that it compiles only once."""

    def rows(values: Tensor, filler: int = 0) -> Tensor:
        return pad_sequence([*values.split(batch.lengths), values.new_zeros(length)], True, filler)[:-1]

    labels = torch.full_like(batch.input_ids, IGNORED).index_put((batch.masked_positions,), batch.masked_labels)
    inputs = {
        "input_ids": rows(batch.input_ids),
        "attention_mask": rows(torch.ones_like(batch.input_ids)),
        "labels": rows(labels, IGNORED),
    }
    if batch.sequence_labels is None:
        return inputs
    return inputs | {"token_type_ids": rows(batch.segment_ids), "next_sentence_label": batch.sequence_labels}


def ours_for(case: GpuCase, model: Any, train: TrainSettings, device: torch.device) -> tuple[StepRunner, MaskedSteps]:
    runner, path, capacity = pretraining_runner(model, train, Ranks(device), LONG_RUN)
    load = case.loader(device, capacity)
    return runner, load if path.execution.rounds_shapes else load.in_fixed_shapes(case.rows(4096), train.batch_size)


def tokens_per_second(steps: Iterator[int], count: int, device: torch.device) -> float:
    """Takes `count` steps, each of which yields its number of tokens, and waits until the device has done them."""
    wait: Callable[[], None] = torch.accelerator.synchronize if device.type != "cpu" else lambda: None
    wait()
    started = time.perf_counter()
    tokens = sum(next(steps) for _ in range(count))
    wait()
    return tokens / (time.perf_counter() - started)


def rates_in_turn(sides: list[Iterator[int]], train: TrainSettings, device: torch.device) -> list[float]:
    """Returns each side's median of tokens a second over the steps that follow the warm-up, which must be done."""
    rounds = (train.steps - WARM_UP_STEPS) // STEPS_PER_ROUND
    return in_turn(rounds, *(partial(tokens_per_second, side, STEPS_PER_ROUND, device) for side in sides))


def forget_earlier_cases(device: torch.device) -> None:
    torch.compiler.reset()
    gc.collect()
    if device.type != "cpu":
        torch.accelerator.empty_cache()
        torch.accelerator.reset_peak_memory_stats()


def note(text: object) -> None:
    print(text, file=sys.stderr, flush=True)
