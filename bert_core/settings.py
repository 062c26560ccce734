"""Every setting of a run, with its default and its limits."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

Stage = Literal["download", "preprocess", "balance", "train", "evaluate", "backup"]
STAGES: tuple[Stage, ...] = get_args(Stage)

_CREDENTIALS_IN_URL = re.compile(
    r"^\w+://[^/?#]*@|^\w+://[^/:]*:(?!\d+/)[^@]*@|^\w+://.*[?&][\w-]*(signature|sig|token|key|secret|password|credential)=",
    re.IGNORECASE,
)


def _without_credentials(location: str) -> str:
    if _CREDENTIALS_IN_URL.search(location):
        raise ValueError("the URL holds credentials, which would show in logs and in the UI. Use one without them")
    return location


def _known_encoding(name: str) -> str:
    try:
        b"text".decode(name, "ignore")
    except (LookupError, UnicodeError):
        raise ValueError(f"Python knows no text encoding {name!r}") from None
    return name


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


Location = Annotated[str, Field(min_length=1), AfterValidator(_without_credentials)]
ColumnName = Annotated[str, Field(coerce_numbers_to_str=True)]
Probability = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    UNKEYED: ClassVar[frozenset[str]] = frozenset()
    """Settings that say where or how fast, and leave the result alone."""

    def keyed(self) -> dict[str, Any]:
        """What goes into cache keys. Unset values stay out, so that a new optional setting spoils no cache."""
        return self.model_dump(mode="json", exclude=set(self.UNKEYED), exclude_none=True)


class CorpusSettings(Section):
    UNKEYED = frozenset({"sources", "mirror"})

    sources: Annotated[list[Location], BeforeValidator(_as_list)] = []
    weights: Annotated[list[Annotated[float, Field(gt=0, le=100)]] | None, BeforeValidator(_as_list)] = None
    mirror: Location = "https://dumps.wikimedia.org"
    max_documents: PositiveInt | None = None
    text_field: Annotated[tuple[ColumnName, ...] | None, BeforeValidator(_as_list)] = None
    text_documents: Literal["file", "blocks", "lines"] | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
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
    UNKEYED = frozenset({"source"})

    source: Location | None = None
    vocab_size: int = Field(30522, ge=64, le=1_000_000)
    lowercase: bool = True
    strip_accents: bool = False


class SampleSettings(Section):
    objective: Literal["mlm", "mlm-nsp"] = "mlm"
    length: int = Field(128, ge=8, le=8192)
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
    shards: int | None = Field(None, ge=1, le=100_000)
    seed: Seed = 0


class ModelSettings(Section):
    UNKEYED = frozenset({"init_from"})

    init_from: Location | None = None
    architecture: Literal["bert", "modernbert"] = "bert"
    layers: PositiveInt = 2
    hidden_size: PositiveInt = 128
    heads: PositiveInt | None = None
    intermediate_size: PositiveInt | None = None
    dropout: Probability = 0.1
    attention_dropout: Probability = 0.0

    @property
    def head_count(self) -> int:
        return self.heads or max(1, self.hidden_size // 64)

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.hidden_size % (2 * self.head_count):  # rotary positions turn pairs of dimensions
            raise ValueError(f"hidden_size {self.hidden_size} does not split into {self.head_count} heads of even size")
        return self


class OptimizerSettings(Section):
    steps: PositiveInt = 1000
    optimizer: Literal["adamw", "lamb"] = "adamw"
    learning_rate: float = Field(1e-4, gt=0)
    warmup: float = Field(0.1, ge=0, le=1)
    constant: float = Field(0.0, ge=0, le=1)
    schedule: Literal["linear", "cosine", "polynomial"] = "linear"
    power: float = Field(0.5, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    betas: tuple[Probability, Probability] = (0.9, 0.999)
    epsilon: float = Field(1e-6, gt=0)
    clip_norm: float = Field(1.0, gt=0)
    seed: Seed = 0

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if round(self.warmup + self.constant, 9) > 1:
            raise ValueError("warmup and constant are shares of the steps, and add up to more than 1")
        return self


class TrainSettings(OptimizerSettings):
    UNKEYED = frozenset(
        {"device", "workers", "micro_batch_tokens", "heldout_every", "checkpoint_every", "keep_checkpoints"}
    )

    batch_size: PositiveInt = 32
    mask_rate: float = Field(0.15, gt=0, lt=1)
    whole_word_masking: bool = False
    max_predictions: PositiveInt | None = None
    device: Literal["auto", "cpu", "gpu"] = "auto"
    workers: PositiveInt | None = None
    micro_batch_tokens: PositiveInt | None = None
    heldout_every: PositiveInt | None = None
    checkpoint_every: PositiveInt | None = None
    keep_checkpoints: PositiveInt = 2


class EvaluateSettings(Section):
    UNKEYED = frozenset({"mrpc"})

    tasks: Annotated[list[Literal["mrpc"]], BeforeValidator(_as_list)] = ["mrpc"]
    mrpc: Location | None = None
    seeds: PositiveInt = 3
    epochs: PositiveInt = 3
    batch_size: PositiveInt = 32
    learning_rate: float | None = Field(None, gt=0)


class BackupSettings(Section):
    url: Location | None = None


class Settings(Section):
    recipe: str
    note: str | None = None
    until: Stage = "backup"
    ray_address: Location | None = None
    store: Annotated[Location, Field(pattern=r"^s3://.")] | None = None
    corpus: CorpusSettings = CorpusSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    samples: SampleSettings = SampleSettings()
    balance: BalanceSettings = BalanceSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    backup: BackupSettings = BackupSettings()

    def reaches(self, stage: Stage) -> bool:
        return STAGES.index(stage) <= STAGES.index(self.until)

    def keyed(self) -> dict[str, Any]:
        return {name: value.keyed() for name, value in self if isinstance(value, Section) and name != "backup"}

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.samples.objective == "mlm-nsp" and self.model.architecture == "modernbert" and not self.model.init_from:
            raise ValueError(
                "ModernBERT has no next-sentence head: set samples.objective=mlm or model.architecture=bert"
            )
        if self.ray_address and "://" in self.ray_address:
            raise ValueError("ray_address takes the head's HOST:PORT, or 'auto' on a node of the cluster")
        return self
