"""Checks the fast path's numbers on one GPU, then times it against transformers at its best.

    python benchmarks/gpu.py [--json] [--rehearse]

The check holds the loss to 0.5% of transformers' in fp32, and each parameter's gradient to 10%, or to three times
transformers' own error in our precision. It needs no Ray, Prefect or data.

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
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from bert_core.events import listening
from bert_core.families import FAMILIES
from bert_core.settings import Precision, TrainSettings
from corpus.samples.masking import Masker, scramble
from corpus.samples.ragged_arrays import flatten, list_array, offsets_of
from corpus.shards import INPUT_IDS, NEXT_SENTENCE_LABEL, SECOND_SEGMENT
from corpus.tokenizer.files import Vocabulary
from training.data.batch import IGNORED, Batch, Capacity, Step
from training.data.loader import MASK_SEED, MaskedSteps
from training.devices.capabilities import best_device, peak_flops, peak_memory, total_memory
from training.devices.fast_path import attention_error
from training.devices.precision import autocast
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.engine.step_runner import STEPS_AHEAD, StepRunner
from training.model.costs import RunSize, training_flops
from training.model.kernels.attention import BucketedAttention
from training.model.sizes import ModelShape
from training.objectives.masked_lm import pretraining_runner
from training.optim.optimizer import make_optimizer

SECONDS, ROUNDS = 480, 3
WARM_UP_STEPS, STEPS_PER_ROUND = 2, 5 * STEPS_AHEAD
"""The loader gets ahead while the peer has its turn. A slow one shows only in a round much longer than that lead."""
LONG_RUN = RunSize(steps=10**6, tokens=10**12)
CHECKED_TOKENS, REFERENCE_ROWS = 16_384, 8
"""The compiler picks other kernels for few tokens. The reference takes a few rows at a time, to fit any card."""
MOST_LOSS_ERROR, MOST_GRADIENT_ERROR = 0.005, 0.1
ROUNDING_ALLOWANCE = 3
"""A gradient whose terms nearly cancel may be off by this many times what transformers' is in the same precision."""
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
    runner, _, capacity = pretraining_runner(model, train, Ranks(device), LONG_RUN)
    return runner, case.loader(device, capacity).in_fixed_shapes(case.rows(4096), train.batch_size)


def gradients_of(model: Any, scale: float = 1) -> dict[str, Tensor]:
    """Takes each parameter's gradient. A fused projection counts as three, or its values' part would hide the rest."""
    gradients: dict[str, Tensor] = {}
    for name, weight in model.named_parameters():
        if weight.grad is None or name.endswith("key.bias"):  # A softmax ignores that bias, so its gradient is noise.
            continue
        parts = [" (queries)", " (keys)", " (values)"] if ".Wqkv." in name else [""]
        gradients |= dict(zip((name + part for part in parts), (weight.grad / scale).chunk(len(parts)), strict=True))
    model.zero_grad()
    return gradients


def their_numbers(
    model: Any, inputs: dict[str, Tensor], precision: Precision, scale: float = 1
) -> tuple[float, dict[str, Tensor]]:
    """Returns transformers' mean loss over all the rows, and its gradients."""
    inputs, total = dict(inputs), 0.0
    all_labels = [inputs.pop(name) for name in ("labels", "next_sentence_label") if name in inputs]
    for start in range(0, len(all_labels[0]), REFERENCE_ROWS):
        rows = slice(start, start + REFERENCE_ROWS)
        with autocast(precision, model.device):
            outputs = model(**{name: values[rows] for name, values in inputs.items()})
        shares = [
            cross_entropy(logits.flatten(0, -2).float(), labels[rows].flatten(), reduction="sum")
            / (labels != IGNORED).sum()
            for logits, labels in zip(outputs.to_tuple(), all_labels, strict=True)
        ]
        loss = torch.stack(shares).sum()
        (loss * scale).backward()
        total += loss.item()
    return total, gradients_of(model, scale)


def check_numbers(name: str, case: GpuCase, train: TrainSettings, device: torch.device) -> None:
    """Holds the loss and each parameter's gradient, of three layers on our whole path, against transformers in fp32."""
    reference, rows = case.model(num_hidden_layers=3, hidden_dropout_prob=0.0).to(device), case.rows(256)
    tokens = flatten(rows[INPUT_IDS])[1].cumsum()
    rows = rows[: 1 + int(np.searchsorted(tokens, CHECKED_TOKENS))]
    model = copy.deepcopy(reference)
    runner, load = ours_for(case, model, train.model_copy(update={"batch_size": len(rows)}), device)
    loss = runner.accumulate(load(rows)).sum().item()
    scale, inputs = runner.scaler.get_scale(), padded(load.batch(rows).to(device), case.quantiles[-1])
    ours = gradients_of(model, scale)
    expected_loss, expected = their_numbers(reference, inputs, "fp32")
    rounded = expected if runner.precision == "fp32" else their_numbers(reference, inputs, runner.precision, scale)[1]

    def error_of(parameter: str) -> float:
        exact = expected[parameter]
        rounding = (rounded[parameter] - exact).norm().nan_to_num(0, 0)
        size = torch.maximum(exact.norm(), rounding * ROUNDING_ALLOWANCE / MOST_GRADIENT_ERROR)
        return float(((ours.get(parameter, 0) - exact).norm() / size).nan_to_num(torch.inf, torch.inf))

    loss_error, worst = abs(loss / expected_loss - 1), max(expected, key=error_of)
    note(
        f"{name} in {runner.precision}, on {tokens[len(rows) - 1]:,} tokens: the loss is off by {loss_error:.2%}, "
        f"and the worst gradient by {error_of(worst):.2%}, that of {worst}"
    )
    if not (loss_error < MOST_LOSS_ERROR and error_of(worst) < MOST_GRADIENT_ERROR):
        sys.exit("That is more than rounding, so nothing is timed.")


def their_steps(model: Any, steps: list[list[dict[str, Tensor]]], runner: StepRunner, compiles: bool) -> Iterator[None]:
    device = runner.ranks.device
    optimizer = make_optimizer(model.to(device).train(), TrainSettings())
    forward = torch.compile(model) if compiles else model
    for micro_batches in steps:
        for inputs in micro_batches:
            with autocast(runner.precision, device):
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


def measure(name: str, case: GpuCase, train: TrainSettings, device: torch.device) -> dict[str, Any]:
    size, on_gpu, model = train.batch_size, device.type != "cpu", case.model()
    batches = [pa.Table.from_batches([rows]) for rows in case.rows(train.steps * size).to_batches(size)]
    runner, load = ours_for(case, copy.deepcopy(model), train.model_copy(update={"mask_rate": case.mask_rate}), device)
    lengths = [load(rows).lengths for rows in batches]

    def load_step(number: int) -> Step:
        return load(batches[number])

    # On a device with half the memory, the peer's users halve its rows.
    each = case.peer_rows >> max(0, round(np.log2(80e9 / total_memory(device)))) if on_gpu else size
    ready = [
        [padded(load.batch(rows[at : at + each]).to(device), case.quantiles[-1]) for at in range(0, size, each)]
        for rows in batches
    ]
    steps = runner.steps(Phase(train, load_step)), their_steps(model, ready, runner, train.compile is not False)
    sides = [zip(side, (int(step.sum()) for step in lengths), strict=True) for side in steps]
    wait = torch.accelerator.synchronize if on_gpu else lambda: None
    tokens_per_second(sides[0], WARM_UP_STEPS, wait)
    memory = peak_memory(device)
    tokens_per_second(sides[1], WARM_UP_STEPS, wait)
    rounds = (train.steps - WARM_UP_STEPS) // STEPS_PER_ROUND
    ours, theirs = in_turn(rounds, *(partial(tokens_per_second, side, STEPS_PER_ROUND, wait) for side in sides))

    peak, flops = peak_flops(device), training_flops(case.shape, lengths[0], case.mask_rate) / lengths[0].sum()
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
        train = TrainSettings(steps=WARM_UP_STEPS + STEPS_PER_ROUND, batch_size=1, compile=False)
        chosen = toy_cases()

    results, seconds_per_layer = [], 0.0
    with listening(note):  # A fallback to a slower path must show.
        for name in list(chosen)[:2]:
            check_numbers(name, chosen[name], train, device)
            error = attention_error(BucketedAttention, chosen[name].shape, torch.bfloat16, device)
            note(f"{name}: the attention for models with dropout is off by {error:.2%}")
        for name, case in chosen.items():
            layers, begun = case.config.num_hidden_layers, time.monotonic()
            if begun + layers * seconds_per_layer > started + SECONDS:  # Most of it is the peer's compiling.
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
