"""Chooses the fastest way to run a model on a device, and checks it there before it is trusted."""

import os
from typing import Any, NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from bert_core.events import say, warn
from bert_core.settings import Precision, TrainSettings
from corpus.shards import INPUT_IDS
from training.batch import Batch, Room
from training.devices import capability, total_memory
from training.loop import Learner
from training.model.attention import Attention, BucketedAttention, VariableLengthAttention
from training.model.encoder import ARCHITECTURES
from training.model.execution import Execution
from training.model.heads import Pretrainer
from training.precision import SHORT_TYPES, choose_precision, prepare_for
from training.ranks import Ranks
from training.sizes import CPU_MICRO_BATCH_TOKENS, fitting_tokens

COMPILER = "inductor"
CHECKED_LENGTHS = [300, 131, 128, 65, 64, 7, 1]
TOLERANCE = 0.02
"""Of the relative error in one sequence. bf16's rounding gives a fifth of that, a window off by one five times it."""


class Setup(NamedTuple):
    learner: Learner
    room: Room
    fixed_shapes: bool


def set_up(model: Any, train: TrainSettings, ranks: Ranks) -> Setup:
    """For pre-training `model`, which it takes over."""
    device, on_cpu = ranks.device, ranks.device.type == "cpu"
    precision = choose_precision(train.precision, device)
    compiles = device.type in ("cuda", "xpu") if train.compile is None else train.compile
    execution = Execution(
        attention=choose_attention(model.config, precision, device),
        vocabulary_multiple=1 if on_cpu else 64,
        recomputes=train.activation_checkpointing,
        compiler=COMPILER if compiles else None,
    )
    pretrainer = Pretrainer(model, execution)
    prepare_for(precision, pretrainer.encoder.layers, device)
    if on_cpu:
        tokens = CPU_MICRO_BATCH_TOKENS
    else:
        number_bytes = 2 if precision in SHORT_TYPES else 4
        tokens = ranks.from_first(fitting_tokens(model.config, train, total_memory(device), number_bytes, ranks.size))
    learner = Learner(pretrainer, train, ranks, precision, train.zero_stage)
    return Setup(learner, Room(train.micro_batch_tokens or tokens), fixed_shapes=compiles or not on_cpu)


def choose_attention(config: Any, precision: Precision, device: torch.device) -> type[Attention]:
    if device.type == "cpu":
        return Attention
    candidates: list[type[Attention]] = [BucketedAttention]
    head_size = config.hidden_size // config.num_attention_heads
    if capability(device) >= 80 and precision in SHORT_TYPES and head_size % 8 == 0:
        if ARCHITECTURES[config.model_type].attention_dropout(config):
            say("This model has attention dropout, which the fastest attention lacks, so it runs on a slower one.")
        else:
            candidates.insert(0, VariableLengthAttention)
    return first_sound(candidates, config, SHORT_TYPES.get(precision, torch.float32), device)


def first_sound(
    candidates: list[type[Attention]], config: Any, number_type: torch.dtype, device: torch.device
) -> type[Attention]:
    for candidate in candidates:
        try:
            if (error := attention_error(candidate, config, number_type, device)) <= TOLERANCE:
                return candidate
            fault = f"differs from the reference by {error:.1%}"
        except Exception as failure:  # a missing kernel raises whatever its library likes
            fault = f"failed ({type(failure).__name__}: {str(failure).strip().partition(os.linesep)[0]})"
        warn(f"{candidate.__name__} {fault} on this device. A slower attention takes its place, with the same result.")
    return Attention


def attention_error(kind: type[Attention], config: Any, number_type: torch.dtype, device: torch.device) -> float:
    """The worst relative error in a sequence's output or gradients, against the reference in fp32 on the CPU."""
    batch = Batch.of(pa.table({INPUT_IDS: [[0] * length for length in CHECKED_LENGTHS]}), "")
    heads = config.num_attention_heads
    shape = (4, sum(CHECKED_LENGTHS), heads, config.hidden_size // heads)
    inputs = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(number_type)

    def by_sequence(attention: Attention, inputs: Tensor, reach: int | None) -> list[Tensor]:
        query, key, value = (tensor.clone().requires_grad_() for tensor in inputs[:3])
        output = attention(query, key, value, 0.0, reach)
        gradients = torch.autograd.grad(output, (query, key, value), inputs[3])
        return list(torch.stack([output.detach(), *gradients], dim=1).float().cpu().split(CHECKED_LENGTHS))

    errors = [
        (actual - expected).norm() / expected.norm()
        for reach in set(ARCHITECTURES[config.model_type].reaches(config))
        for actual, expected in zip(
            by_sequence(kind(batch.to(device)), inputs.to(device), reach),
            by_sequence(Attention(batch), inputs.float(), reach),
            strict=True,
        )
    ]
    return torch.stack(errors).max().item()
