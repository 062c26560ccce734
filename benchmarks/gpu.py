"""Checks the fast path's numbers on one GPU, then times it against transformers at its best. No Ray, Prefect or data.

    python benchmarks/gpu.py [--json] [--rehearse]

The peer has bf16, SDPA, `torch.compile`, fused AdamW, and its batches ready on the device. Ours loads and masks as it
goes. Rows are random tokens with the lengths of Wikipedia samples. A case that would end after 8 minutes is left out.
`--rehearse` goes through the same steps with toy models and no compiler, on any device.
"""

import copy
import gc
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
import transformers
from common import argument_parser, in_turn, report, result
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from bert_core.events import listening
from bert_core.settings import TrainSettings
from corpus.arrays import list_array, offsets_of
from corpus.masking import Masker, scramble
from corpus.shards import INPUT_IDS, NEXT_SENTENCE_LABEL, SECOND_SEGMENT
from corpus.tokenizer import Vocabulary
from training.batch import IGNORED, Batch, Room, Step
from training.devices import best_device, peak_flops, peak_memory, total_memory
from training.fast_path import attention_error, set_up
from training.loader import MASK_SEED, MaskedSteps
from training.loop import Learner
from training.model.attention import BucketedAttention
from training.model.costs import training_flops
from training.optimizer import make_optimizer
from training.precision import autocast
from training.ranks import Ranks

SECONDS, WARM_UP_STEPS, ROUNDS, STEPS_PER_ROUND = 480, 2, 3, 3
MOST_LOSS_ERROR, MOST_GRADIENT_ERROR = 0.005, 0.05
PAIRS_OF_512 = [5, 64, 90, 130, 190, 288, 405, 512, 512, 512, 512, 512, 512, 512, 512, 512, 512, 512, 512, 512, 512]
CHUNKS_OF_1024 = [
    3,
    217,
    410,
    625,
    840,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
    1024,
]
"""The twentieths of the lengths that preprocess makes from English Wikipedia."""


class Case(NamedTuple):
    config: Any
    quantiles: list[int]
    mask_rate: float
    peer_rows: int
    """In one of the peer's passes, with 80 GB."""

    @property
    def has_pairs(self) -> bool:
        return bool(self.config.model_type == "bert")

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

    def loader(self, device: torch.device, room: Room) -> MaskedSteps:
        nowhere = np.zeros(self.config.vocab_size, bool)
        vocabulary = Vocabulary(self.config.vocab_size, 0, 1, 2, 3, 4, continues_word=nowhere, ends_word=nowhere)
        return MaskedSteps(Masker(vocabulary, self.mask_rate), Ranks(device), room)


def cases(**changes: int) -> dict[str, Case]:
    bert = {"attention_probs_dropout_prob": 0.0}
    modern = {"sparse_prediction": True} | {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    large = {"num_hidden_layers": 24, "hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096}
    config = transformers.AutoConfig.for_model
    return {
        "base-512": Case(config("bert", **bert | changes), PAIRS_OF_512, 0.15, 64),
        "modern-base-1024": Case(config("modernbert", **modern | changes), CHUNKS_OF_1024, 0.3, 32),
        "large-512": Case(config("bert", **bert | large | changes), PAIRS_OF_512, 0.15, 64),
    }


def padded(batch: Batch, length: int) -> dict[str, Tensor]:
    """The peer's inputs. One length for all, so that it compiles once."""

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


def ours_for(case: Case, model: Any, train: TrainSettings, device: torch.device) -> tuple[Learner, MaskedSteps]:
    learner, room, _ = set_up(model, train, Ranks(device))
    return learner, case.loader(device, room).in_fixed_shapes(case.rows(4096), train.batch_size)


def check_numbers(name: str, case: Case, train: TrainSettings, device: torch.device) -> None:
    """Loss and gradients of three layers on our whole path, against transformers in fp32."""
    reference, rows = case.model(num_hidden_layers=3, hidden_dropout_prob=0.0).to(device), case.rows(8)
    learner, load = ours_for(case, copy.deepcopy(reference), train.model_copy(update={"batch_size": 8}), device)
    loss = learner.accumulate(load(rows)).sum()
    learner.scaler.unscale_(learner.optimizer)
    expected = reference(**padded(load.batch(rows).to(device), case.quantiles[-1])).loss
    expected.backward()

    ours, theirs = (
        torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
        for model in (learner.model, reference)
    )
    loss_error, gradient_error = (loss / expected - 1).abs().item(), ((ours - theirs).norm() / theirs.norm()).item()
    note(f"{name} in {learner.precision}: the loss is off by {loss_error:.2%}, the gradient by {gradient_error:.2%}")
    if not (loss_error < MOST_LOSS_ERROR and gradient_error < MOST_GRADIENT_ERROR):
        sys.exit("That is more than rounding, so nothing is timed.")


def their_steps(model: Any, steps: list[list[dict[str, Tensor]]], learner: Learner, compiles: bool) -> Iterator[None]:
    device = learner.ranks.device
    optimizer = make_optimizer(model.to(device).train(), TrainSettings())
    forward = torch.compile(model) if compiles else model
    for micro_batches in steps:
        for inputs in micro_batches:
            with autocast(learner.precision, device):
                loss = forward(**inputs).loss
            (loss / len(micro_batches)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield None


def tokens_per_second(steps: Iterator[tuple[object, int]], count: int, wait: Callable[[], None]) -> float:
    wait()
    started = time.perf_counter()
    tokens = sum(next(steps)[1] for _ in range(count))
    wait()
    return tokens / (time.perf_counter() - started)


def measure(name: str, case: Case, train: TrainSettings, device: torch.device) -> dict[str, Any]:
    size, on_gpu, model = train.batch_size, device.type != "cpu", case.model()
    batches = [pa.Table.from_batches([rows]) for rows in case.rows(train.steps * size).to_batches(size)]
    learner, load = ours_for(case, copy.deepcopy(model), train.model_copy(update={"mask_rate": case.mask_rate}), device)
    lengths = [load(rows).lengths for rows in batches]

    def load_step(number: int) -> Step:
        return load(batches[number])

    # On a device with half the memory, the peer's users halve its rows.
    each = case.peer_rows >> max(0, round(np.log2(80e9 / total_memory(device)))) if on_gpu else size
    ready = [
        [padded(load.batch(rows[at : at + each]).to(device), case.quantiles[-1]) for at in range(0, size, each)]
        for rows in batches
    ]
    steps = learner.steps(load_step, train), their_steps(model, ready, learner, train.compile is not False)
    sides = [zip(side, (int(step.sum()) for step in lengths), strict=True) for side in steps]
    wait = torch.accelerator.synchronize if on_gpu else lambda: None
    tokens_per_second(sides[0], WARM_UP_STEPS, wait)
    memory = peak_memory(device)
    tokens_per_second(sides[1], WARM_UP_STEPS, wait)
    ours, theirs = in_turn(ROUNDS, *(partial(tokens_per_second, side, STEPS_PER_ROUND, wait) for side in sides))

    peak, flops = peak_flops(device), training_flops(case.config, lengths[0], case.mask_rate) / lengths[0].sum()
    extras = {"flops_utilisation": peak and round(float(ours * flops / peak), 3), "gigabytes": round(memory / 1e9, 1)}
    figures = result(name, "transformers", ours, theirs, "tokens/s") | extras
    note(str(figures))
    return figures


def forget_earlier_cases(device: torch.device) -> None:
    torch.compiler.reset()
    gc.collect()
    if device.type != "cpu":
        torch.accelerator.empty_cache()
        torch.accelerator.reset_peak_memory_stats()


def note(text: object) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    parser = argument_parser(__doc__, reads_data=False)
    parser.add_argument("--rehearse", action="store_true")
    options, device, started = parser.parse_args(), best_device(), time.monotonic()
    if device.type == "cpu" and not options.rehearse:
        parser.error("there is no GPU that torch can use. --rehearse runs without one")
    train, chosen = TrainSettings(steps=WARM_UP_STEPS + ROUNDS * STEPS_PER_ROUND, batch_size=256), cases()
    if options.rehearse:
        train = train.model_copy(update={"batch_size": 1, "compile": False})
        chosen = cases(num_hidden_layers=2, hidden_size=16, num_attention_heads=2, intermediate_size=16, vocab_size=99)

    results, seconds_per_layer = [], 0.0
    with listening(note):  # a fallback to a slower path must show
        for name in list(chosen)[:2]:
            check_numbers(name, chosen[name], train, device)
            error = attention_error(BucketedAttention, chosen[name].config, torch.bfloat16, device)
            note(f"{name}: the attention for models with dropout is off by {error:.2%}")
        for name, case in chosen.items():
            layers, begun = case.config.num_hidden_layers, time.monotonic()
            if begun + layers * seconds_per_layer > started + SECONDS:  # most of it is the peer's compiling
                note(f"{name} is left out for lack of time. The compiler's cache makes a second run faster.")
                continue
            forget_earlier_cases(device)
            try:
                results.append(measure(name, case, train, device))
            except RuntimeError:
                note(f"{name} failed: {traceback.format_exc()}")
            seconds_per_layer = (time.monotonic() - begun) / layers
    report(results, options.json)


if __name__ == "__main__":
    main()
