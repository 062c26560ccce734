"""The settings of the stages from text to shards."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    model_validator,
)

from bert_core.settings.section import Section
from bert_core.settings.value_types import (
    ColumnName,
    Encoding,
    Length,
    Location,
    Probability,
    Seed,
    as_list,
)

ShardFormatName = Literal["native", "lddl", "hdf5", "hdf5-mlperf", "hdf5-varlength", "tfrecord"]


class CorpusSettings(Section):
    UNKEYED = frozenset({"sources", "mirror"})

    sources: Annotated[list[Location], BeforeValidator(as_list)] = Field([])
    """`--corpus`: see [Data](data.md#sources)."""
    weights: Annotated[list[Annotated[float, Field(gt=0, le=100)]] | None, BeforeValidator(as_list)] = None
    """How many times each source is used. Unset: 1 each."""
    mirror: Location = "https://dumps.wikimedia.org"
    """Where dumps come from."""
    max_documents: PositiveInt | None = None
    """Read only the first N documents."""
    text_field: Annotated[tuple[ColumnName, ...] | None, BeforeValidator(as_list)] = None
    """The column or field that holds the text. Of a list, each file's first match. Unset: derived."""
    text_documents: Literal["file", "blocks", "lines"] | None = None
    """What a document is in plain text: `file`, `blocks` or `lines`. Unset: derived."""
    encoding: Encoding | None = None
    """Any that Python knows, such as `cp1251` or `shift_jis`. Unset: derived."""
    max_bad_share: Probability = 0.01
    """The share of malformed records that may be skipped."""
    keep_truncated: bool = False
    """Read a cut-off file as far as it is whole."""
    deduplicate: bool = True
    """Remove copies of documents, whatever their case, spacing and Unicode form."""
    decontaminate: bool = True
    """Remove documents that quote the dev set."""
    language: str | None = None
    """Whose rules split sentences. Unset: the wiki's, or `en`."""
    heldout_fraction: float = Field(0.02, gt=0, le=0.5)
    """The share of documents held out."""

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
    """`--tokenizer`. If set, `vocab_size`, `lowercase` and `strip_accents` have no effect."""
    new_words: Location | None = None
    """A file of [words to add](training.md#adapting-a-model) to a given tokenizer."""
    vocab_size: int = Field(30522, ge=64, le=1_000_000)
    """The most tokens in a trained vocabulary."""
    lowercase: bool = True
    """Whether a trained tokenizer drops the case."""
    strip_accents: bool = False
    """Leave it off for scripts whose marks carry meaning."""


class SampleSettings(Section):
    objective: Literal["mlm", "mlm-nsp"] = "mlm"
    """`mlm` or `mlm-nsp`."""
    length: Length = 128
    """The longest sample, special tokens included."""
    duplicates: PositiveInt = 1
    """Passes over the documents when making pairs or storing masks."""
    short_probability: Probability = 0.1
    """The chance that a document's pairs aim at a shorter length."""
    static_masks: bool = False
    """Store masks, drawn by the three mask settings of `train`."""
    bin_size: PositiveInt | None = None
    """Give each range of this many lengths shards of its own."""
    seed: Seed = 0
    """Of pairs, stored masks, and which samples share a shard."""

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
    """Also write the shards in [another format](shards.md)."""
    shards: int | None = Field(None, ge=1, le=100_000)
    """How many, in each bin. Unset: derived."""
    seed: Seed = 0
    """Of the order in the shards."""
