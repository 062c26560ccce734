"""The settings of the model and of its training."""

import math
from typing import Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    model_validator,
)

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
)

ArchitectureName = Literal["bert", "megatron-bert", "modernbert"]
Schedule = Literal["linear", "cosine", "polynomial"]
Precision = Literal["fp32", "tf32", "bf16", "fp16", "fp8"]

RUN_LENGTHS = ("steps", "tokens", "epochs")
LATER_PHASES = ("phase2", "phase3")
SIZES = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
    "1.5b": (48, 1600),
}
"""Layers and width."""


class ModelSettings(Section):
    UNKEYED = frozenset({"init_from", "config", "size"})

    init_from: Location | None = None
    """`--init-from`. If set, the other `model` settings have no effect."""
    config: Location | None = None
    """A `bert_config.json` or `config.json` of a new model. If set, those below have no effect."""
    architecture: ArchitectureName = "bert"
    """`bert`, `megatron-bert` or `modernbert`."""
    size: str | None = None
    """[A name](training.md#models) for the next two."""
    layers: PositiveInt = 2
    """The number of layers."""
    hidden_size: PositiveInt = 128
    """The width."""
    heads: PositiveInt | None = None
    """Of attention. Unset: one for each 64 of width."""
    intermediate_size: PositiveInt | None = None
    """The feed-forward's width. Unset: 4 × width; ModernBERT 1.5 ×."""
    local_attention: int | None = Field(None, ge=2)
    """The window of ModernBERT's local layers, in tokens. Unset: 128."""
    init_std: Positive | None = None
    """The scale of the first weights. Unset: 0.02."""
    frequency_bias: bool | None = None
    """Start the output bias at the words' log frequencies. No recipe does. Unset: false."""
    dropout: Probability = 0.1
    """Everywhere but in attention."""
    attention_dropout: Probability = 0.0
    """Above 0, GPUs take the slower attention."""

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
    """`--steps`. Give the length in one of these three; an override replaces the recipe's."""
    optimizer: Literal["adamw", "lamb", "muon"] = "adamw"
    """`adamw`, `lamb` or `muon`."""
    learning_rate: Positive = 1e-4
    """The peak."""
    warmup: Share = 0.1
    """The share of steps in which the rate rises."""
    constant: Share = 0.0
    """The share of steps after those, in which it stays at the peak."""
    schedule: Schedule = "linear"
    """How it [falls](training.md#optimisers-and-schedules): `linear`, `cosine` or `polynomial`."""
    power: Positive = 0.5
    """Of the polynomial."""
    weight_decay: float = Field(0.01, ge=0)
    """Of all weights but biases and norms."""
    betas: tuple[Probability, Probability] = (0.9, 0.999)
    """The decay of the optimiser's two moments."""
    epsilon: float = Field(1e-6, gt=0)
    """Added to the optimiser's denominator."""
    clip_norm: Positive | None = 1.0
    """`null` switches clipping off."""
    seed: Seed = 0
    """Of the first weights, the order, the masks and dropout."""

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if round(self.warmup + self.constant, 9) > 1:
            raise ValueError("warmup and constant are shares of the steps, and add up to more than 1")
        return self


class TrainSettings(OptimizerSettings):
    UNKEYED = frozenset(
        {"device", "workers", "micro_batch_tokens", "zero_stage", "activation_checkpointing", "compile"}
        | {"heldout_every", "checkpoint_every", "keep_checkpoints", "output_dir", "tensorboard_dir"}
        | {"min_workers", "wait_minutes", "stall_minutes"}
    )

    mode: Literal["pretrain", "finetune", "loader"] = "pretrain"
    """`finetune` trains the `--init-from` model on one task with classes. `loader` only times the loader."""
    tokens: Count | None = None
    """Real tokens, such as `2e9`."""
    epochs: Positive | None = None
    """Passes over the samples, such as `0.5`."""
    batch_size: PositiveInt = 32
    """Sequences in a step, over all workers."""
    mask_rate: MaskRate = 0.15
    """The share of a sequence that is masked."""
    whole_word_masking: bool = False
    """Mask all pieces of a word, or none."""
    max_predictions: PositiveInt | None = None
    """The most masked tokens in a sequence."""
    precision: Precision | None = None
    """`fp32`, `tf32`, `bf16`, `fp16` or `fp8`. Unset: by the device and the model's width."""
    export: Literal["last", "best"] | None = None
    """Which model is exported: `last`, or `best` by held-out loss, the start included. Unset: the last, unless the
    best is clearly better.
    """
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto`, `cpu`, or `gpu`, which refuses to run without one."""
    workers: PositiveInt | None = None
    """`--workers`. Unset: [as many GPUs as the run is worth](scaling.md#how-many-gpus-a-run-takes), or 1."""
    min_workers: PositiveInt | None = None
    """Makes training [elastic](clusters.md#elastic-training), with `--workers` as the most."""
    wait_minutes: Positive = 30
    """How long to wait for a cluster's GPUs."""
    stall_minutes: Positive = 30
    """Training that takes no step in this time is ended and retried. It must hold the first step's compiling."""
    micro_batch_tokens: PositiveInt | None = None
    """The most tokens in one forward pass. Unset: by the GPU's memory and the model, or 4096."""
    zero_stage: int = Field(0, ge=0, le=3)
    """[Sharding](scaling.md#workers-and-memory), from 0 to 3."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass."""
    compile: bool | None = None
    """Use `torch.compile`. Unset: in pre-training on NVIDIA's and Intel's GPUs, for a run of 3 minutes or more."""
    heldout_every: PositiveInt | None = None
    """Steps between two held-out scores. Unset: a tenth of the steps."""
    checkpoint_every: PositiveInt | None = None
    """Steps between two checkpoints. With `train.export=best`, changing it starts a new run. Unset: a tenth, and
    1000 at most. One is also made every 15 minutes.
    """
    keep_checkpoints: PositiveInt = 2
    """The newest ones. The best is kept too."""
    log: Literal["dllogger", "intel"] | None = None
    """`dllogger` or `intel`: a log for [those systems' parsers](migrating.md)."""
    output_dir: Folder | None = None
    """A folder that gets a copy of the model, the metrics and the logs."""
    tensorboard_dir: Folder | None = None
    """A folder that gets the curves while training runs."""

    def keyed(self) -> dict[str, Any]:
        values = super().keyed()
        if self.mode == "pretrain":  # as in the keys from before there were modes
            del values["mode"]
        if self.export == "best":  # which checkpoint is the best depends on which there are
            values["checkpoint_every"] = self.checkpoint_every
        return values

    def in_steps(self, rows: int, tokens: int) -> Self:
        """With the run's length worked out for shards of that many samples and tokens."""
        epochs = self.epochs or (self.tokens or 0) / tokens
        if not epochs:
            return self
        return self.model_copy(update={"steps": math.ceil(round(epochs * rows / self.batch_size, 6))})


class PhaseSettings(Section):
    """What a later phase changes in `samples` and `train`. All else stays as in the phase before it."""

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
