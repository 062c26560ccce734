"""Every setting of a run, with its default and its limits. `make docs` turns the docstrings into docs/settings.md."""

from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from bert_core.families import FAMILIES
from bert_core.settings.after_training import (
    BackupSettings,
    CardSettings,
    EvaluateSettings,
    PromotionSettings,
    name_of_model,
    name_of_task,
)
from bert_core.settings.data import BalanceSettings, CorpusSettings, SampleSettings, ShardFormatName, TokenizerSettings
from bert_core.settings.section import Section
from bert_core.settings.training import (
    LATER_PHASES,
    RUN_LENGTHS,
    ModelSettings,
    OptimizerSettings,
    PhaseSettings,
    Precision,
    Speedup,
    TrainSettings,
)
from bert_core.settings.value_types import Location, as_list

__all__ = [
    "LATER_PHASES",
    "RUN_LENGTHS",
    "STAGES",
    "BackupSettings",
    "BalanceSettings",
    "CorpusSettings",
    "EvaluateSettings",
    "ModelSettings",
    "Nightly",
    "OptimizerSettings",
    "PhaseSettings",
    "Precision",
    "PromotionSettings",
    "SampleSettings",
    "Section",
    "Settings",
    "ShardFormatName",
    "Speedup",
    "Stage",
    "TokenizerSettings",
    "TrackingService",
    "TrainSettings",
    "name_of_model",
    "name_of_task",
]

Stage = Literal["download", "preprocess", "balance", "train", "evaluate", "backup"]
STAGES: tuple[Stage, ...] = get_args(Stage)

Nightly = Literal["retrain", "continue"]
TrackingService = Literal["mlflow", "wandb"]

AnySection = TypeVar("AnySection", bound=Section)


def _changed(section: AnySection, changes: dict[str, Any]) -> AnySection:
    """Returns a validated copy of the section, with those of the changes that name one of its settings."""
    return section.model_validate({name: changes.get(name, value) for name, value in section})


class Settings(Section):
    PRETRAINING_ONLY: ClassVar[tuple[str, ...]] = (
        "corpus.sources",
        "tokenizer.new_words",
        "tokenizer.relearn",
        "balance.emit",
        "train.tokens",
        "train.min_tokens",
        "train.detect_repeats",
        "train.zero_stage",
        "train.export",
        "train.start_share",
        "train.log",
        "evaluate.baselines",
    )
    """A run that only fine-tunes has no use for these settings, and refuses them."""
    MASKED_LM_ONLY: ClassVar[tuple[str, ...]] = (
        "tokenizer.new_words",
        "tokenizer.relearn",
        "samples.static_masks",
        "samples.bin_size",
        "balance.emit",
        "train.detect_repeats",
        "train.log",
    )
    """A run that trains an embedder refuses these."""

    recipe: str
    note: str | None = None
    """This text is printed when the run starts."""
    until: Stage = "backup"
    """`--until` names the last stage to run."""
    nightly: Nightly | None = None
    """`--nightly` makes this a [nightly run](nightly.md), in the mode `retrain` or `continue`."""
    ray_address: Location | None = None
    """`--ray-address` names a running [Ray cluster](scaling.md#a-ray-cluster)."""
    deepspeed: Location | None = None
    """This [DeepSpeed config](migrating.md#deepspeed-on-eks) is read as settings."""
    store: Annotated[Location, Field(pattern=r"^s3://.")] | None = None
    """The [stages' outputs](storage.md#a-store-on-s3) are kept under this `s3://` URL. Unset: the workspace."""
    credentials_block: str | None = Field(None, pattern=r"^(aws-credentials|minio-credentials|secret)/[a-z0-9-]+$")
    """S3's credentials come from this [Prefect block](storage.md#credentials), given as `TYPE/NAME`."""
    track: Annotated[list[TrackingService], BeforeValidator(as_list)] = Field([])
    """`--track` sends the run to [`mlflow` or `wandb`](serving.md#tracking-runs)."""
    corpus: CorpusSettings = CorpusSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    samples: SampleSettings = SampleSettings()
    balance: BalanceSettings = BalanceSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    phase2: PhaseSettings = PhaseSettings()
    phase3: PhaseSettings = PhaseSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    card: CardSettings = CardSettings()
    backup: BackupSettings = BackupSettings()
    promotion: PromotionSettings = PromotionSettings()

    def reaches(self, stage: Stage) -> bool:
        """Tells whether the run gets as far as this stage."""
        if self.only_times_loader and stage in ("evaluate", "backup"):  # there is no model to score or to save
            return False
        return STAGES.index(stage) <= STAGES.index(self.until)

    @property
    def is_pretraining(self) -> bool:
        return self.train.mode == "pretrain"

    @property
    def is_finetuning(self) -> bool:
        return self.train.mode == "finetune"

    @property
    def trains_embedder(self) -> bool:
        return self.samples.objective == "contrastive" and not self.is_finetuning

    @property
    def only_times_loader(self) -> bool:
        return self.train.mode == "loader"

    @property
    def trains(self) -> bool:
        return self.reaches("train") and not self.only_times_loader

    @property
    def keeps_models_tokenizer(self) -> bool:
        return bool(self.model.init_from and not self.tokenizer.relearn)

    @property
    def uses_jobs_api(self) -> bool:
        return (self.ray_address or "").lower().startswith(("http://", "https://"))

    def keyed(self) -> dict[str, Any]:
        sections = {name: value.keyed() for name, value in self if isinstance(value, Section)}
        return {name: values for name, values in sections.items() if values and name not in ("backup", "promotion")}

    @property
    def phases(self) -> list[Self]:
        """Lists the settings of each training phase. A phase keeps what it does not change from the one before."""
        phases = [self]
        for name in LATER_PHASES:
            if changes := getattr(self, name).model_dump(exclude_none=True):
                if changes.keys() & RUN_LENGTHS:
                    changes = {"tokens": None, "epochs": None, "min_tokens": None} | changes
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
        family = FAMILIES[self.model.architecture]
        if self.samples.objective == "mlm-nsp" and is_new and not family.has_next_sentence_head:
            raise ValueError(
                f"{family.title} has no next-sentence head: set samples.objective=mlm or model.architecture=bert"
            )
        if self.tokenizer.new_words and not (self.tokenizer.source or self.model.init_from):
            raise ValueError("tokenizer.new_words extends a given tokenizer. Give --init-from or --tokenizer")
        if self.tokenizer.relearn and (self.tokenizer.source or self.tokenizer.new_words or not self.model.init_from):
            raise ValueError(
                "tokenizer.relearn replaces the vocabulary of a model. Give --init-from, "
                "and leave out --tokenizer and tokenizer.new_words"
            )
        if self.ray_address and "://" in self.ray_address and not self.uses_jobs_api:
            raise ValueError("ray_address takes the Jobs API's http://HOST:8265, the head's HOST:PORT, or 'auto'")
        if self.balance.emit == "lddl" and self.samples.objective == "mlm":
            raise ValueError("LDDL's format holds only pairs. Set samples.objective=mlm-nsp")
        if self.nightly and (self.until != "backup" or not self.is_pretraining):
            raise ValueError("a nightly run pre-trains, and goes through all stages. Leave out until and train.mode")
        if self.train.workers and (self.train.min_workers or 1) > self.train.workers:
            raise ValueError("train.min_workers is above --workers, which is the most")
        return self

    @model_validator(mode="after")
    def _embedding_fits(self) -> Self:
        if not self.trains_embedder:
            return self
        if not self.model.init_from:
            raise ValueError("an embedder is made from a pre-trained encoder. Give one with --init-from")
        unusable = {name: attrgetter(name)(self) for name in self.MASKED_LM_ONLY}
        unusable |= {"train.mode=loader": self.only_times_loader, "train.precision=fp8": self.train.precision == "fp8"}
        if name := next((name for name, value in unusable.items() if value), None):
            raise ValueError(f"{name} is for masked language models, and this run trains an embedder. Leave it out")
        if min(phase.train.batch_size for phase in self.phases) < 2:
            raise ValueError("an embedder learns to tell a batch's texts apart, so train.batch_size must be 2 or more")
        return self

    @model_validator(mode="after")
    def _fine_tuning_fits(self) -> Self:
        if not self.is_finetuning:
            return self
        if not (self.model.init_from and len(self.evaluate.tasks) == 1):
            raise ValueError("fine-tuning needs a model from --init-from, and one task in evaluate.tasks")
        unusable = {name: attrgetter(name)(self) for name in self.PRETRAINING_ONLY}
        unusable |= {"phase2": self.phase2.keyed(), "train.precision=fp8": self.train.precision == "fp8"}
        if name := next((name for name, value in unusable.items() if value), None):
            raise ValueError(f"{name} is for pre-training, and this run only fine-tunes. Leave it out")
        return self
