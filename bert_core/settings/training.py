"""The settings of the model and of its training."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from bert_core.families import FamilyName
from bert_core.settings.section import Section
from bert_core.settings.value_types import (
    Count,
    Folder,
    Length,
    Location,
    MaskRate,
    Positive,
    Probability,
    Seed,
    Share,
    as_list,
)

Schedule = Literal["linear", "cosine", "polynomial"]
Precision = Literal["fp32", "tf32", "bf16", "fp16", "fp8"]
Speedup = Literal[
    "large-micro-batches",
    "compiled-fine-tuning",
    "attention-dropout",
    "cuda-graphs",
    "joined-layers",
    "fused-projections",
    "less-filler",
]

RUN_LENGTHS = ("steps", "tokens", "epochs")
LATER_PHASES = ("phase2", "phase3")
MOST_REPETITION = 10
"""`train.min_tokens` makes a run at most this many times as long."""
SIZES = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
    "1.5b": (48, 1600),
}
"""Each named size stands for a number of layers and a width."""


class ModelSettings(Section):
    UNKEYED = frozenset({"init_from", "config", "size"})

    init_from: Location | None = None
    """`--init-from` names a model to start from. If it is set, the other `model` settings have no effect."""
    config: Location | None = None
    """This `bert_config.json` or `config.json` describes a new model. If it is set, those below have no effect."""
    architecture: FamilyName = "bert"
    """A new model is a `bert`, `megatron-bert`, `modernbert`, `roberta`, `xlm-roberta` or `distilbert`."""
    size: str | None = None
    """[A named size](training.md#models), such as `base`, sets `layers` and `hidden_size`."""
    layers: PositiveInt = 2
    """The model has this many layers."""
    hidden_size: PositiveInt = 128
    """The model is this wide."""
    heads: PositiveInt | None = None
    """Each layer has this many attention heads. Unset: one for each 64 of width."""
    intermediate_size: PositiveInt | None = None
    """The feed-forward blocks are this wide. Unset: 4 × width; ModernBERT 1.5 ×."""
    local_attention: int | None = Field(None, ge=2)
    """ModernBERT's local layers attend to a window of this many tokens. Unset: 128."""
    init_std: Positive | None = None
    """The first weights are drawn with this standard deviation. Unset: 0.02."""
    frequency_bias: bool | None = None
    """Start the output bias at the words' log frequencies. No recipe does. Unset: false."""
    dropout: Probability = 0.1
    """Dropout has this rate everywhere but in attention."""
    attention_dropout: Probability = 0.0
    """Dropout has this rate in attention."""

    @property
    def head_count(self) -> int:
        return self.heads or max(1, self.hidden_size // 64)

    @model_validator(mode="before")
    @classmethod
    def _size_spelled_out(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not values.get("size"):
            return values
        if not (size := SIZES.get(str(values["size"]).lower())):
            raise ValueError(f"size must be one of {', '.join(SIZES)}")
        return {"layers": size[0], "hidden_size": size[1]} | values

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.hidden_size % (2 * self.head_count):  # rotary positions turn pairs of dimensions
            raise ValueError(f"hidden_size {self.hidden_size} does not split into {self.head_count} heads of even size")
        return self


class OptimizerSettings(Section):
    steps: Count = 1000
    """`--steps` gives the run's length. Give only one of `steps`, `tokens` and `epochs`."""
    optimizer: Literal["adamw", "lamb", "muon"] = "adamw"
    """The optimiser is `adamw`, `lamb` or `muon`."""
    learning_rate: Positive | None = 1e-4
    """The learning rate peaks at this value. `null` takes [one for the model's width](training.md#adapting-a-model)."""
    warmup: Share = 0.1
    """The learning rate rises during this share of the steps."""
    constant: Share = 0.0
    """The learning rate then stays at its peak for this share of the steps."""
    schedule: Schedule = "linear"
    """The rate then [falls](training.md#optimisers-and-schedules) on a `linear`, `cosine` or `polynomial` curve."""
    power: Positive = 0.5
    """The `polynomial` schedule has this exponent."""
    weight_decay: float = Field(0.01, ge=0)
    """All weights but biases and norms decay at this rate."""
    betas: tuple[Probability, Probability] = (0.9, 0.999)
    """The optimiser's two moments decay at these rates."""
    epsilon: float = Field(1e-6, gt=0)
    """This is added to the optimiser's denominator."""
    clip_norm: Positive | None = 1.0
    """Gradients are clipped to this norm. `null` switches clipping off."""
    seed: Seed = 0
    """This seeds the first weights, the order of the samples, the masks and dropout."""

    @property
    def peak_rate(self) -> float:
        assert self.learning_rate, "a run's plan has chosen the rate"
        return self.learning_rate

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if round(self.warmup + self.constant, 9) > 1:
            raise ValueError("warmup and constant are shares of the steps, and add up to more than 1")
        return self


class TrainSettings(OptimizerSettings):
    UNKEYED = frozenset(
        {"device", "workers", "micro_batch_tokens", "zero_stage", "activation_checkpointing", "compile", "speedups"}
        | {"heldout_every", "checkpoint_every", "keep_checkpoints", "output_dir", "tensorboard_dir"}
        | {"min_workers", "wait_minutes", "stall_minutes"}
    )

    mode: Literal["pretrain", "finetune", "loader"] = "pretrain"
    """`finetune` trains the `--init-from` model on one task with classes. `loader` only times the loader."""
    tokens: Count | None = None
    """The run trains on this many tokens, padding excluded, such as `2e9`."""
    epochs: Positive | None = None
    """The run makes this many passes over the samples, such as `0.5`."""
    min_tokens: Count | None = None
    """If `epochs` give fewer tokens than this, the run makes more passes, up to ten times as many. Giving a length of
    your own drops a recipe's value.
    """
    batch_size: PositiveInt = 32
    """A step takes this many sequences, over all workers."""
    mask_rate: MaskRate = 0.15
    """This share of a sequence is masked."""
    whole_word_masking: bool = False
    """Mask all pieces of a word, or none."""
    max_predictions: PositiveInt | None = None
    """At most this many tokens of a sequence are masked."""
    detect_repeats: bool | None = None
    """The model also learns [which tokens occur twice in a sample](training.md#from-scratch), which helps it to
    compare sentences. Unset: false.
    """
    precision: Precision | None = None
    """Training computes in `fp32`, `tf32`, `bf16`, `fp16` or `fp8`. Unset: by the device and the model's width."""
    export: Literal["last", "best"] | None = None
    """The run exports its `last` model, or its `best` by held-out loss, the start included. Unset: the last, unless the
    best is clearly better.
    """
    start_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The exported weights are [averaged with the starting ones](training.md#adapting-a-model), which get this share.
    Unset: 0.
    """
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` takes GPUs if there are any, `cpu` never does, and `gpu` refuses to run without one."""
    workers: PositiveInt | None = None
    """`--workers` gives the number of training workers. Unset: [as many GPUs as the run is
    worth](scaling.md#how-many-gpus-a-run-takes), or 1.
    """
    min_workers: PositiveInt | None = None
    """Training is [elastic](scaling.md#elastic-training), with at least this many workers and at most `--workers`."""
    wait_minutes: Positive = 30
    """The run waits this long for a cluster's GPUs."""
    stall_minutes: Positive = 30
    """Training that takes no step in this time is ended and retried. Leave time for the first step's compiling."""
    micro_batch_tokens: PositiveInt | None = None
    """One forward pass takes at most this many tokens, in evaluation too. Unset: by the GPU's memory, or 4096."""
    zero_stage: int = Field(0, ge=0, le=3)
    """The workers [shard](scaling.md#workers-and-memory) the training state as in this ZeRO stage, from 0 to 3."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass."""
    compile: bool | None = None
    """Use `torch.compile`. Unset: in pre-training on NVIDIA's and Intel's GPUs, for a run of 3 minutes or more."""
    speedups: Annotated[list[Speedup] | None, BeforeValidator(as_list)] = None
    """Training and evaluation use these [speed-ups for GPUs](scaling.md#speed-ups), and no others. Unset:
    `[large-micro-batches, attention-dropout]`.
    """
    heldout_every: PositiveInt | None = None
    """The held-out loss is measured once in this many steps. Unset: a tenth of the steps."""
    checkpoint_every: PositiveInt | None = None
    """A checkpoint is saved once in this many steps, and also every 15 minutes. With `train.export=best`, changing it
    starts a new run. Unset: a tenth of the steps, and 1000 at most.
    """
    keep_checkpoints: PositiveInt = 2
    """This many of the newest checkpoints are kept, and so is the best."""
    log: Literal["dllogger", "intel"] | None = None
    """`dllogger` or `intel` writes a log for [those systems' parsers](migrating.md)."""
    output_dir: Folder | None = None
    """This folder gets a copy of the model, the metrics and the logs."""
    tensorboard_dir: Folder | None = None
    """This folder gets the curves while training runs."""

    def keyed(self) -> dict[str, Any]:
        values = super().keyed()
        if self.mode == "pretrain":  # as in the keys from before there were modes
            del values["mode"]
        if self.export == "best":  # which checkpoint is the best depends on which there are
            values["checkpoint_every"] = self.checkpoint_every
        return values

    def in_steps(self, rows: int, tokens: int) -> Self:
        """Returns a copy whose `steps` is the run's length on shards with that many samples and tokens."""
        epochs = self.epochs or (self.tokens or 0) / tokens
        if self.epochs and self.min_tokens:
            epochs = min(max(epochs, self.min_tokens / tokens), MOST_REPETITION * epochs)
        if not epochs:
            return self
        return self.model_copy(update={"steps": math.ceil(round(epochs * rows / self.batch_size, 6))})


class PhaseSettings(Section):
    """Holds what a later phase changes in `samples` and `train`. All else stays as in the phase before it."""

    length: Length | None = None
    duplicates: PositiveInt | None = None
    bin_size: PositiveInt | None = None
    steps: Count | None = None
    tokens: Count | None = None
    epochs: Positive | None = None
    batch_size: PositiveInt | None = None
    learning_rate: Positive | None = None
    warmup: Share | None = None
    constant: Share | None = None
    schedule: Schedule | None = None
    mask_rate: MaskRate | None = None
    max_predictions: PositiveInt | None = None
