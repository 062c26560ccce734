"""Chooses the fastest way to run a model on a device, and checks it there before it is trusted."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import torch
from torch import Tensor

from bert_core.events import say, warn
from bert_core.hardware.processors import likely_gpu_flops
from bert_core.settings import Precision, TrainSettings
from bert_core.storage.manifest import Counters
from corpus.shards import INPUT_IDS
from training.data.batch import Batch, Capacity
from training.devices.allocator import keep_freed_memory
from training.devices.capabilities import capability, total_memory
from training.devices.precision import ONEDNN, SHORT_TYPES, Arithmetic, choose_arithmetic, prepare_for
from training.engine.ranks import Ranks
from training.engine.trainer import Trainer
from training.model.encoder import ARCHITECTURES
from training.model.execution import Execution
from training.model.kernels.attention import Attention, BucketedAttention, CpuDropoutAttention, VariableLengthAttention
from training.model.kernels.dropout import use_cpu_dropout
from training.model.kernels.onednn import use_onednn
from training.model.sizes import CPU_MICRO_BATCH_TOKENS, fitting_tokens, weights_of
from training.objectives.heads import Classifier, Pretrainer

COMPILER = "inductor"
CHECKED_LENGTHS = [300, 131, 128, 65, 64, 7, 1]
TOLERANCE = 0.02
"""Of the relative error in one sequence. bf16's rounding gives a fifth of that, a window off by one five times it."""
SHORTEST_COMPILED_SECONDS = 180
"""Compiling takes about a minute, and is expected to save a third of a run at best."""
LAUNCH_SECONDS_PER_LAYER = 0.002
"""This is the host's time for one layer's kernels in a step. It is what limits a small model on a GPU."""

Head = TypeVar("Head", bound=Pretrainer | Classifier)


class Work(NamedTuple):
    """The size of a whole run, over all ranks and phases."""

    steps: int
    tokens: int


@dataclass(frozen=True)
class FastPath:
    device: torch.device
    arithmetic: Arithmetic
    execution: Execution
    is_padded: bool
    """A model that is none of our architectures runs in transformers' own code, on padded batches."""

    @property
    def precision(self) -> Precision:
        return self.arithmetic.precision

    def build(self, head: type[Head], model: Any) -> Head:
        """Wraps `model`, which it takes over, in `Pretrainer`, `Classifier` or `Tagger`, to run on this path."""
        if self.device.type == "cpu":
            keep_freed_memory()
        if self.device.type == "cpu" and not self.execution.compiler:  # The compiler cannot trace either of these.
            use_cpu_dropout(model)
            if self.arithmetic.is_fp32_on_onednn:
                use_onednn(model)
        built = head(model, self.execution)
        prepare_for(self.precision, built.encoder.layers if built.encoder else built, self.device)
        return built

    def counters(self) -> Counters:
        """Says which path ran. These are recorded beside a result, and are never part of its key."""
        return {
            "precision": self.precision,
            "matrix_library": self.arithmetic.library,
            "attention": "padded" if self.is_padded else self.execution.attention.name,
            "compiled": self.execution.is_compiled,
        }


def choose_path(config: Any, ranks: Ranks, train: TrainSettings | None = None, work: Work | None = None) -> FastPath:
    """Makes the choice for pre-training, fine-tuning and evaluation alike. Every rank must call this.

    What `train` leaves unset is chosen by the device and the model. Compiling is chosen only if `work` is long enough.
    """
    train, device, is_padded = train or TrainSettings(), ranks.device, config.model_type not in ARCHITECTURES
    on_cpu = device.type == "cpu"
    compiles = not is_padded and (compiling_pays(config, ranks, work) if train.compile is None else train.compile)
    arithmetic = choose_arithmetic(train.precision, config.hidden_size, ranks, compiles=compiles)
    execution = Execution(
        attention=Attention if is_padded else choose_attention(config, arithmetic.precision, device),
        vocabulary_multiple=1 if on_cpu else 64,
        recomputes=train.activation_checkpointing,
        compiler=COMPILER if compiles else None,
        rounds_shapes=on_cpu and not compiles and arithmetic.library == ONEDNN,
    )
    return FastPath(device, arithmetic, execution, is_padded)


def compiling_pays(config: Any, ranks: Ranks, work: Work | None) -> bool:
    if not work or ranks.device.type not in ("cuda", "xpu"):
        return False
    flops = 6 * weights_of(config) * work.tokens
    computing = flops / (likely_gpu_flops(capability(ranks.device)) * ranks.size)
    launching = work.steps * config.num_hidden_layers * LAUNCH_SECONDS_PER_LAYER
    return bool(ranks.from_first(max(computing, launching) >= SHORTEST_COMPILED_SECONDS))


class Setup(NamedTuple):
    trainer: Trainer
    room: Capacity
    fixed_shapes: bool
    path: FastPath


def set_up(model: Any, train: TrainSettings, ranks: Ranks, work: Work | None = None) -> Setup:
    """Prepares the pre-training of `model`, which it takes over."""
    config, device, on_cpu = model.config, ranks.device, ranks.device.type == "cpu"
    path = choose_path(config, ranks, train, work)
    if offers_variable_length(config, path.precision, device) and has_attention_dropout(config):
        say("This model has attention dropout, which the fastest attention lacks, so it runs on a slower one.")
    pretrainer = path.build(Pretrainer, model)
    if on_cpu:
        tokens = CPU_MICRO_BATCH_TOKENS
    else:
        number_bytes = 2 if path.precision in SHORT_TYPES else 4
        tokens = ranks.from_first(fitting_tokens(config, train, total_memory(device), number_bytes, ranks.size))
    trainer = Trainer(pretrainer, train, ranks, path.precision, train.zero_stage)
    return Setup(
        trainer, Capacity(train.micro_batch_tokens or tokens), bool(path.execution.compiler) or not on_cpu, path
    )


def has_attention_dropout(config: Any) -> bool:
    return ARCHITECTURES[config.model_type].attention_dropout(config) > 0


def offers_variable_length(config: Any, precision: Precision, device: torch.device) -> bool:
    head_size = config.hidden_size // config.num_attention_heads
    return capability(device) >= 80 and precision in SHORT_TYPES and head_size % 8 == 0


def choose_attention(config: Any, precision: Precision, device: torch.device) -> type[Attention]:
    if device.type == "cpu":
        return CpuDropoutAttention if has_attention_dropout(config) else Attention
    candidates: list[type[Attention]] = [BucketedAttention]
    if offers_variable_length(config, precision, device) and not has_attention_dropout(config):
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
