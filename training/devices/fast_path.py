"""Chooses the fastest precision, attention and compiler for a model on a device, and checks the choice there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import torch
from torch import nn

from bert_core.events import warn
from bert_core.hardware.processors import likely_gpu_flops
from bert_core.settings import Precision, Speedup, TrainSettings
from bert_core.storage.manifest import Counters
from training.devices.allocator import keep_freed_memory
from training.devices.capabilities import capability, total_memory
from training.devices.precision import ONEDNN, SHORT_TYPES, choose_arithmetic, prepare_for
from training.devices.self_checks import (
    ATTENTION_TOLERANCE,
    GRADIENT_TOLERANCE,
    attention_error,
    execution_error,
    passes,
)
from training.devices.speedups import asked_speedups, possible_speedups
from training.engine.ranks import Ranks
from training.engine.step_runner import StepRunner
from training.model.costs import RunSize
from training.model.encoder import Encoder, runs_unpadded
from training.model.execution import Execution
from training.model.families import ARCHITECTURES
from training.model.kernels.attention import (
    Attention,
    BucketedAttention,
    VariableLengthAttention,
    VariableLengthDropoutAttention,
)
from training.model.kernels.dropout import use_cpu_dropout
from training.model.kernels.onednn import use_onednn
from training.model.kernels.tiled_attention import TiledAttention
from training.model.sizes import CPU_MICRO_BATCH_TOKENS, ModelShape, fitting_tokens

COMPILER = "inductor"
CHECKED_AS_A_WHOLE: set[Speedup] = {"compiled-fine-tuning", "joined-layers", "fused-projections", "less-filler"}
"""One check of a few layers covers these speed-ups. Attention and CUDA graphs have checks of their own."""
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
    replays_graphs: bool = False

    @property
    def has_fixed_shapes(self) -> bool:
        """Tells whether all micro-batches should have one shape, as compiled code and a GPU's allocator prefer."""
        return not self.execution.rounds_shapes and (bool(self.execution.compiler) or self.device.type != "cpu")

    def runner(self, head: nn.Module, train: TrainSettings, ranks: Ranks, zero_stage: int = 0) -> StepRunner:
        """Returns what takes the steps of a module from `build`."""
        return StepRunner(head, train, ranks, self.precision, zero_stage, replays_graphs=self.replays_graphs)

    def micro_batch_tokens(self, config: Any, train: TrainSettings, ranks: Ranks) -> int:
        """Returns the most tokens in one forward pass of an unpadded model. Every rank must call this."""
        if train.micro_batch_tokens or self.device.type == "cpu":
            return train.micro_batch_tokens or CPU_MICRO_BATCH_TOKENS
        shape, number_bytes = ModelShape.of(config.to_dict()), 2 if self.precision in SHORT_TYPES else 4
        tokens = fitting_tokens(shape, train, total_memory(self.device), number_bytes, ranks.size)
        # Graphs keep their memory, and a batch that does not fit them needs as much again.
        return ranks.from_first(tokens // 2 if self.replays_graphs else tokens)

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


def choose_path(
    config: Any, ranks: Ranks, train: TrainSettings, size: RunSize | None = None, *, fine_tunes: bool = False
) -> FastPath:
    """Chooses how a model runs in pre-training, fine-tuning or evaluation. Every rank must call this.

    The device and the model decide what `train` leaves unset. Compiling is chosen only if the run's `size` repays it.
    """
    device, on_cpu = ranks.device, ranks.device.type == "cpu"
    shape = ModelShape.of(config.to_dict()) if runs_unpadded(config) else None
    if fine_tunes and "compiled-fine-tuning" not in asked_speedups(train):
        size = None
    compiles = shape is not None and (compiling_pays(shape, ranks, size) if train.compile is None else train.compile)
    precision, library = choose_arithmetic(train.precision, config.hidden_size, ranks, compiles=compiles)
    speedups = frozenset[Speedup]()
    if shape:
        pools_by_mean = fine_tunes and ARCHITECTURES[config.model_type].pools_by_mean(config)
        speedups = possible_speedups(train, precision, device, pools_by_mean=pools_by_mean)
    execution = Execution(
        attention=choose_attention(shape, precision, device, speedups) if shape else Attention,
        vocabulary_multiple=1 if on_cpu else 64,
        recomputes=train.activation_checkpointing,
        compiler=COMPILER if compiles else None,
        rounds_shapes="less-filler" in speedups or (on_cpu and not compiles and library == ONEDNN),
        fuses_projections="fused-projections" in speedups,
        joins_layers="joined-layers" in speedups,
    )
    if not (fine_tunes and compiles):
        speedups -= {"compiled-fine-tuning"}
    if checked := speedups & CHECKED_AS_A_WHOLE:
        error = partial(execution_error, config, execution, precision, device)
        has_failed = not passes(f"The speed-up {' with '.join(sorted(checked))}", error, GRADIENT_TOLERANCE)
        if ranks.sum(torch.tensor(int(has_failed), device=device)):
            cautious = train.model_copy(update={"speedups": list(speedups - checked)})
            return choose_path(config, ranks, cautious, size, fine_tunes=fine_tunes)
    replays_graphs = "cuda-graphs" in speedups and issubclass(execution.attention, VariableLengthAttention)
    if "cuda-graphs" in speedups and not replays_graphs:
        warn("The speed-up cuda-graphs does not work without variable-length attention, so it is left out.")
    return FastPath(device, precision, library, execution, is_padded=shape is None, replays_graphs=replays_graphs)


def compiling_pays(shape: ModelShape, ranks: Ranks, size: RunSize | None) -> bool:
    if not size or ranks.device.type not in ("cuda", "xpu"):
        return False
    computing_seconds = size.flops(shape) / (likely_gpu_flops(capability(ranks.device)) * ranks.size)
    launching_seconds = size.steps * shape.layers * LAUNCH_SECONDS_PER_LAYER
    return bool(ranks.from_first(max(computing_seconds, launching_seconds) >= SHORTEST_COMPILED_SECONDS))


def offers_variable_length(shape: ModelShape, precision: Precision, device: torch.device) -> bool:
    return capability(device) >= 80 and precision in SHORT_TYPES and shape.width // shape.heads % 8 == 0


def choose_attention(
    shape: ModelShape, precision: Precision, device: torch.device, speedups: frozenset[Speedup]
) -> type[Attention]:
    if device.type == "cpu":
        return TiledAttention
    candidates: list[type[Attention]] = [BucketedAttention]
    if offers_variable_length(shape, precision, device):
        if not shape.attention_dropout:
            candidates.insert(0, VariableLengthAttention)
        elif "attention-dropout" in speedups:
            candidates.insert(0, VariableLengthDropoutAttention)
    return first_correct(candidates, shape, SHORT_TYPES.get(precision, torch.float32), device)


def first_correct(
    candidates: list[type[Attention]], shape: ModelShape, number_type: torch.dtype, device: torch.device
) -> type[Attention]:
    """Returns the first attention that agrees with the reference on this device, or else the reference."""
    for kind in candidates:
        if passes(kind.__name__, partial(attention_error, kind, shape, number_type, device), ATTENTION_TOLERANCE):
            return kind
    return Attention
