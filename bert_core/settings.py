"""Every setting of a run, with its default and its limits."""

import math
import re
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)

from bert_core.setting_types import (
    ColumnName,
    Count,
    Encoding,
    Folder,
    Length,
    Location,
    MaskRate,
    Name,
    Positive,
    Probability,
    Seed,
    Share,
    as_list,
)

Stage = Literal["download", "preprocess", "balance", "train", "evaluate", "backup"]
STAGES: tuple[Stage, ...] = get_args(Stage)

ArchitectureName = Literal["bert", "megatron-bert", "modernbert"]
Schedule = Literal["linear", "cosine", "polynomial"]
ShardFormatName = Literal["native", "lddl", "hdf5", "hdf5-mlperf", "hdf5-varlength", "tfrecord"]
Nightly = Literal["retrain", "continue"]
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


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    UNKEYED: ClassVar[frozenset[str]] = frozenset()
    """Settings that say where or how fast, and leave the result alone."""

    def keyed(self) -> dict[str, Any]:
        """What goes into cache keys. Unset values stay out, so that a new optional setting spoils no cache."""
        return self.model_dump(mode="json", exclude=set(self.UNKEYED), exclude_none=True)


class CorpusSettings(Section):
    UNKEYED = frozenset({"sources", "mirror"})

    sources: Annotated[list[Location], BeforeValidator(as_list)] = []
    weights: Annotated[list[Annotated[float, Field(gt=0, le=100)]] | None, BeforeValidator(as_list)] = None
    mirror: Location = "https://dumps.wikimedia.org"
    max_documents: PositiveInt | None = None
    text_field: Annotated[tuple[ColumnName, ...] | None, BeforeValidator(as_list)] = None
    text_documents: Literal["file", "blocks", "lines"] | None = None
    encoding: Encoding | None = None
    max_bad_share: Probability = 0.01
    keep_truncated: bool = False
    deduplicate: bool = True
    decontaminate: bool = True
    language: str | None = None
    heldout_fraction: float = Field(0.02, gt=0, le=0.5)

    @property
    def sentence_language(self) -> str:
        wikis = (re.match(r"wikipedia:(?!simple)([a-z-]+)", source.lower()) for source in self.sources)
        return self.language or next((wiki[1] for wiki in wikis if wiki), "en")

    @model_validator(mode="after")
    def _a_weight_for_each_source(self) -> Self:
        if self.weights and len(self.weights) != len(self.sources):
            raise ValueError(
                f"there are {len(self.sources)} sources and {len(self.weights)} weights. Give one for each"
            )
        return self


class TokenizerSettings(Section):
    UNKEYED = frozenset({"source", "new_words"})

    source: Location | None = None
    new_words: Location | None = None
    vocab_size: int = Field(30522, ge=64, le=1_000_000)
    lowercase: bool = True
    strip_accents: bool = False


class SampleSettings(Section):
    objective: Literal["mlm", "mlm-nsp"] = "mlm"
    length: Length = 128
    duplicates: PositiveInt = 1
    short_probability: Probability = 0.1
    static_masks: bool = False
    bin_size: PositiveInt | None = None
    seed: Seed = 0

    @property
    def passes(self) -> int:
        """Chunks with no stored masks would be the same in every pass."""
        return self.duplicates if self.static_masks or self.objective == "mlm-nsp" else 1

    @model_validator(mode="after")
    def _bins_fit(self) -> Self:
        if self.bin_size and (self.length % self.bin_size or self.length > 64 * self.bin_size):
            raise ValueError(f"bin_size {self.bin_size} must divide the length {self.length}, into 64 bins at most")
        return self


class BalanceSettings(Section):
    UNKEYED = frozenset({"emit"})

    emit: ShardFormatName | None = None
    shards: int | None = Field(None, ge=1, le=100_000)
    seed: Seed = 0


class ModelSettings(Section):
    UNKEYED = frozenset({"init_from", "config", "size"})

    init_from: Location | None = None
    config: Location | None = None
    architecture: ArchitectureName = "bert"
    size: str | None = None
    layers: PositiveInt = 2
    hidden_size: PositiveInt = 128
    heads: PositiveInt | None = None
    intermediate_size: PositiveInt | None = None
    local_attention: int | None = Field(None, ge=2)
    init_std: Positive | None = None
    frequency_bias: bool | None = None
    dropout: Probability = 0.1
    attention_dropout: Probability = 0.0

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
    optimizer: Literal["adamw", "lamb", "muon"] = "adamw"
    learning_rate: Positive = 1e-4
    warmup: Share = 0.1
    constant: Share = 0.0
    schedule: Schedule = "linear"
    power: Positive = 0.5
    weight_decay: float = Field(0.01, ge=0)
    betas: tuple[Probability, Probability] = (0.9, 0.999)
    epsilon: float = Field(1e-6, gt=0)
    clip_norm: Positive | None = 1.0
    seed: Seed = 0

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
    tokens: Count | None = None
    epochs: Positive | None = None
    batch_size: PositiveInt = 32
    mask_rate: MaskRate = 0.15
    whole_word_masking: bool = False
    max_predictions: PositiveInt | None = None
    precision: Precision | None = None
    export: Literal["last", "best"] | None = None
    device: Literal["auto", "cpu", "gpu"] = "auto"
    workers: PositiveInt | None = None
    min_workers: PositiveInt | None = None
    wait_minutes: Positive = 30
    stall_minutes: Positive = 30
    micro_batch_tokens: PositiveInt | None = None
    zero_stage: int = Field(0, ge=0, le=3)
    activation_checkpointing: bool = False
    compile: bool | None = None
    heldout_every: PositiveInt | None = None
    checkpoint_every: PositiveInt | None = None
    keep_checkpoints: PositiveInt = 2
    log: Literal["dllogger", "intel"] | None = None
    output_dir: Folder | None = None
    tensorboard_dir: Folder | None = None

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


class EvaluateSettings(Section):
    UNKEYED = frozenset({"mrpc"})

    tasks: Annotated[list[Literal["mrpc"]], BeforeValidator(as_list)] = ["mrpc"]
    mrpc: Location | None = None
    seeds: PositiveInt = 3
    epochs: PositiveInt = 3
    batch_size: PositiveInt = 32
    learning_rate: float | None = Field(None, gt=0)


class BackupSettings(Section):
    url: Location | None = None


class PromotionSettings(Section):
    UNKEYED = frozenset({"name"})

    name: Name | None = None
    old_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    loss_tolerance: Share = 0.01
    score_tolerance: Share = 0.02


AnySection = TypeVar("AnySection", bound=Section)


def _changed(section: AnySection, changes: dict[str, Any]) -> AnySection:
    return section.model_validate({name: changes.get(name, value) for name, value in section})


class Settings(Section):
    recipe: str
    note: str | None = None
    until: Stage = "backup"
    nightly: Nightly | None = None
    ray_address: Location | None = None
    deepspeed: Location | None = None
    store: Annotated[Location, Field(pattern=r"^s3://.")] | None = None
    corpus: CorpusSettings = CorpusSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    samples: SampleSettings = SampleSettings()
    balance: BalanceSettings = BalanceSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    phase2: PhaseSettings = PhaseSettings()
    phase3: PhaseSettings = PhaseSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    backup: BackupSettings = BackupSettings()
    promotion: PromotionSettings = PromotionSettings()

    def reaches(self, stage: Stage) -> bool:
        """Running the loader alone leaves no model to evaluate or to back up."""
        ends = [self.until, *(["train"] if self.train.mode == "loader" else [])]
        return all(STAGES.index(stage) <= STAGES.index(end) for end in ends)

    @property
    def trains(self) -> bool:
        return self.reaches("train") and self.train.mode != "loader"

    @property
    def uses_jobs_api(self) -> bool:
        return (self.ray_address or "").lower().startswith(("http://", "https://"))

    def keyed(self) -> dict[str, Any]:
        sections = {name: value.keyed() for name, value in self if isinstance(value, Section)}
        return {name: values for name, values in sections.items() if values and name not in ("backup", "promotion")}

    @property
    def phases(self) -> list[Self]:
        """The settings as they are in each phase."""
        phases = [self]
        for name in LATER_PHASES:
            if changes := getattr(self, name).model_dump(exclude_none=True):
                if changes.keys() & RUN_LENGTHS:
                    changes = {"tokens": None, "epochs": None} | changes
                before = phases[-1]
                changed = {"samples": _changed(before.samples, changes), "train": _changed(before.train, changes)}
                phases.append(self.model_copy(update=changed))
        return phases

    @model_validator(mode="after")
    def _phases_hold(self) -> Self:
        if self.phase3.keyed() and not self.phase2.keyed():
            raise ValueError("there is a phase3 but no phase2")
        try:
            _ = self.phases
        except ValidationError as error:
            raise ValueError(f"in a later phase, {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        return self

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.model.init_from and self.model.config:
            raise ValueError("the model of --init-from has a config of its own. Leave out model.config")
        is_new = not (self.model.init_from or self.model.config)
        if self.samples.objective == "mlm-nsp" and self.model.architecture == "modernbert" and is_new:
            raise ValueError(
                "ModernBERT has no next-sentence head: set samples.objective=mlm or model.architecture=bert"
            )
        if self.tokenizer.new_words and not (self.tokenizer.source or self.model.init_from):
            raise ValueError("tokenizer.new_words extends a given tokenizer. Give --init-from or --tokenizer")
        if self.ray_address and "://" in self.ray_address and not self.uses_jobs_api:
            raise ValueError("ray_address takes the Jobs API's http://HOST:8265, the head's HOST:PORT, or 'auto'")
        if self.balance.emit == "lddl" and self.samples.objective == "mlm":
            raise ValueError("LDDL's format holds only pairs. Set samples.objective=mlm-nsp")
        if self.nightly and (self.until != "backup" or self.train.mode != "pretrain"):
            raise ValueError("a nightly run pre-trains, and goes through all stages. Leave out until and train.mode")
        if self.train.workers and (self.train.min_workers or 1) > self.train.workers:
            raise ValueError("train.min_workers is above --workers, which is the most")
        return self

    @model_validator(mode="after")
    def _fine_tuning_fits(self) -> Self:
        if self.train.mode != "finetune":
            return self
        if not (self.model.init_from and self.evaluate.tasks):
            raise ValueError("fine-tuning needs a model from --init-from, and a task in evaluate.tasks")
        unusable: dict[str, object] = {
            "corpus.sources": self.corpus.sources,
            "phase2": self.phase2.keyed(),
            "balance.emit": self.balance.emit,
        }
        unusable |= {f"train.{name}": getattr(self.train, name) for name in ("tokens", "zero_stage", "export", "log")}
        unusable |= {
            "tokenizer.new_words": self.tokenizer.new_words,
            "train.precision=fp8": self.train.precision == "fp8",
        }
        if name := next((name for name, value in unusable.items() if value), None):
            raise ValueError(f"{name} is for pre-training, and this run only fine-tunes. Leave it out")
        return self
