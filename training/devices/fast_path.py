"""Chooses the fastest precision, attention and compiler for a model on a device, and checks the attention there."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import pyarrow as pa
import torch
from torch import Tensor, nn

from bert_core.events import say, warn
from bert_core.hardware.processors import likely_gpu_flops
from bert_core.settings import Precision, TrainSettings
from bert_core.storage.manifest import Counters
from corpus.shards import INPUT_IDS
from training.data.batch import Batch
from training.devices.allocator import keep_freed_memory
from training.devices.capabilities import capability, total_memory
from training.devices.precision import ONEDNN, SHORT_TYPES, choose_arithmetic, prepare_for
from training.engine.ranks import Ranks
from training.model.costs import RunSize
from training.model.encoder import Encoder, runs_unpadded
from training.model.execution import Execution
from training.model.kernels.attention import Attention, BucketedAttention, CpuDropoutAttention, VariableLengthAttention
from training.model.kernels.dropout import use_cpu_dropout
from training.model.kernels.onednn import use_onednn
from training.model.sizes import CPU_MICRO_BATCH_TOKENS, ModelShape, fitting_tokens

COMPILER = "inductor"
CHECKED_LENGTHS = [300, 131, 128, 65, 64, 7, 1]
ATTENTION_TOLERANCE = 0.02
"""An attention may have this relative error. Rounding to bf16 gives 0.4%, and a window that is off by one 10%."""
SHORTEST_COMPILED_SECONDS = 180
"""Compiling takes about a minute, and is expected to save a third of a run at best."""
LAUNCH_SECONDS_PER_LAYER = 0.002
"""This is the host's time for one layer's kernels in a step. It is what limits a small model on a GPU."""

Head = TypeVar("Head", bound=nn.Module)


@dataclass(frozen=True)
class FastPath:
    device: torch.device
    precision: Precision
    matrix_library: str
    execution: Execution
    is_padded: bool
    """A model of an unknown family runs in transformers' own code, on padded batches."""

    @property
    def has_fixed_shapes(self) -> bool:
        """Tells whether all micro-batches should have one shape, as compiled code and a GPU's allocator prefer."""
        return bool(self.execution.compiler) or self.device.type != "cpu"

    def micro_batch_tokens(self, config: Any, train: TrainSettings, ranks: Ranks) -> int:
        """Returns the most tokens in one forward pass of an unpadded model. Every rank must call this."""
        if train.micro_batch_tokens or self.device.type == "cpu":
            return train.micro_batch_tokens or CPU_MICRO_BATCH_TOKENS
        shape, number_bytes = ModelShape.of(config.to_dict()), 2 if self.precision in SHORT_TYPES else 4
        return int(ranks.from_first(fitting_tokens(shape, train, total_memory(self.device), number_bytes, ranks.size)))

    def build(self, head: Callable[[Any, Execution], Head], model: Any) -> Head:
        """Changes a transformers model in place to run on this path, and wraps it in the module that gives its loss."""
        if self.device.type == "cpu":
            keep_freed_memory()
        if self.device.type == "cpu" and not self.execution.compiler:  # The compiler cannot trace either of these.
            use_cpu_dropout(model)
            if self.precision == "fp32" and self.matrix_library == ONEDNN:
                use_onednn(model)
        built = head(model, self.execution)
        prepare_for(self.precision, built if self.is_padded else cast(Encoder, built.encoder).layers, self.device)
        return built

    def counters(self) -> Counters:
        """Describes the path for a result's counters, which are never part of its key."""
        return {
            "precision": self.precision,
            "matrix_library": self.matrix_library,
            "attention": "padded" if self.is_padded else self.execution.attention.name,
            "compiled": self.execution.is_compiled,
        }


def choose_path(config: Any, ranks: Ranks, train: TrainSettings, size: RunSize | None = None) -> FastPath:
    """Chooses how a model runs in pre-training, fine-tuning or evaluation. Every rank must call this.

    The device and the model decide what `train` leaves unset. Compiling is chosen only if the run's `size` repays it.
    """
    device, on_cpu = ranks.device, ranks.device.type == "cpu"
    shape = ModelShape.of(config.to_dict()) if runs_unpadded(config) else None
    compiles = shape is not None and (compiling_pays(shape, ranks, size) if train.compile is None else train.compile)
    precision, library = choose_arithmetic(train.precision, config.hidden_size, ranks, compiles=compiles)
    if size and shape and shape.attention_dropout and offers_variable_length(shape, precision, device):
        say("This model has attention dropout, which the fastest attention lacks, so it runs on a slower one.")
    execution = Execution(
        attention=choose_attention(shape, precision, device) if shape else Attention,
        vocabulary_multiple=1 if on_cpu else 64,
        recomputes=train.activation_checkpointing,
        compiler=COMPILER if compiles else None,
        rounds_shapes=on_cpu and not compiles and library == ONEDNN,
    )
    return FastPath(device, precision, library, execution, is_padded=shape is None)


def compiling_pays(shape: ModelShape, ranks: Ranks, size: RunSize | None) -> bool:
    if not size or ranks.device.type not in ("cuda", "xpu"):
        return False
    computing_seconds = size.flops(shape) / (likely_gpu_flops(capability(ranks.device)) * ranks.size)
    launching_seconds = size.steps * shape.layers * LAUNCH_SECONDS_PER_LAYER
    return bool(ranks.from_first(max(computing_seconds, launching_seconds) >= SHORTEST_COMPILED_SECONDS))


def offers_variable_length(shape: ModelShape, precision: Precision, device: torch.device) -> bool:
    return capability(device) >= 80 and precision in SHORT_TYPES and shape.width // shape.heads % 8 == 0


def choose_attention(shape: ModelShape, precision: Precision, device: torch.device) -> type[Attention]:
    if device.type == "cpu":
        return CpuDropoutAttention if shape.attention_dropout else Attention
    candidates: list[type[Attention]] = [BucketedAttention]
    if offers_variable_length(shape, precision, device) and not shape.attention_dropout:
        candidates.insert(0, VariableLengthAttention)
    return first_correct(candidates, shape, SHORT_TYPES.get(precision, torch.float32), device)


def first_correct(
    candidates: list[type[Attention]], shape: ModelShape, number_type: torch.dtype, device: torch.device
) -> type[Attention]:
    """Returns the first attention that agrees with the reference on this device, or else the reference."""
    for candidate in candidates:
        try:
            if (error := attention_error(candidate, shape, number_type, device)) <= ATTENTION_TOLERANCE:
                return candidate
            fault = f"differs from the reference by {error:.1%}"
        except Exception as failure:  # A missing kernel may raise any type of error.
            fault = f"failed ({type(failure).__name__}: {str(failure).strip().partition(os.linesep)[0]})"
        warn(f"{candidate.__name__} {fault} on this device. A slower attention takes its place, with the same result.")
    return Attention


def attention_error(kind: type[Attention], shape: ModelShape, number_type: torch.dtype, device: torch.device) -> float:
    """Returns the worst relative error in a sequence's output or gradients, against fp32 on the CPU."""
    batch = Batch.of(pa.table({INPUT_IDS: [[0] * length for length in CHECKED_LENGTHS]}))
    dimensions = (4, sum(CHECKED_LENGTHS), shape.heads, shape.width // shape.heads)
    inputs = torch.randn(dimensions, generator=torch.Generator().manual_seed(0)).to(number_type)

    def by_sequence(attention: Attention, inputs: Tensor, window: int | None) -> list[Tensor]:
        query, key, value = (tensor.clone().requires_grad_() for tensor in inputs[:3])
        output = attention(query, key, value, 0.0, window)
        gradients = torch.autograd.grad(output, (query, key, value), inputs[3])
        return list(torch.stack([output.detach(), *gradients], dim=1).float().cpu().split(CHECKED_LENGTHS))

    errors = [
        (actual - expected).norm() / expected.norm()
        for window in set(shape.windows)
        for actual, expected in zip(
            by_sequence(kind(batch.to(device)), inputs.to(device), window),
            by_sequence(Attention(batch), inputs.float(), window),
            strict=True,
        )
    ]
    return torch.stack(errors).max().item()
