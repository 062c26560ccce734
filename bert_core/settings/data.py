"""The settings of the stages from text to shards."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from bert_core.settings.section import Section
from bert_core.settings.value_types import ColumnName, Encoding, Languages, Length, Location, Probability, Seed, as_list

ShardFormatName = Literal["native", "lddl", "hdf5", "hdf5-mlperf", "hdf5-varlength", "tfrecord"]


class CorpusSettings(Section):
    UNKEYED = frozenset({"sources", "mirror"})

    sources: Annotated[list[Location], BeforeValidator(as_list)] = Field([])
    """`--corpus` names the [sources of text](data.md#sources)."""
    weights: Annotated[list[Annotated[float, Field(gt=0, le=100)]] | None, BeforeValidator(as_list)] = None
    """Each source is used this many times, with one weight for each. Unset: 1 each."""
    mirror: Location = "https://dumps.wikimedia.org"
    """Wikipedia's dumps are downloaded from this address."""
    max_documents: PositiveInt | None = None
    """Only this many documents are read, from the start."""
    text_field: Annotated[tuple[ColumnName, ...] | None, BeforeValidator(as_list)] = None
    """This column or field holds the text. Given a list, each file uses the first that it has. Unset: derived."""
    text_documents: Literal["file", "blocks", "lines"] | None = None
    """In plain text, a document is a whole `file`, one of its `blocks`, or one of its `lines`. Unset: derived."""
    encoding: Encoding | None = None
    """Text is read in this encoding, such as `cp1251` or `shift_jis`. Unset: derived."""
    max_bad_share: Probability = 0.01
    """Malformed records are skipped up to this share of all records."""
    keep_truncated: bool = False
    """Read a cut-off file as far as it is whole."""
    deduplicate: bool = True
    """Remove copies of documents, whatever their case, spacing and Unicode form."""
    near_duplicates: float | None = Field(None, ge=0.5, le=1)
    """Remove documents that are this [similar](cleaning.md#copies) to an earlier one, such as 0.8. Unset: none."""
    decontaminate: bool = True
    """Remove documents that quote a task's dev or test set."""
    filter_junk: bool | None = None
    """Remove [boilerplate, repetition and symbols](cleaning.md#junk-and-other-languages). Unset: in crawls and HTML."""
    filter_language: bool | None = None
    """Remove documents in [other languages](cleaning.md#junk-and-other-languages). Unset: in crawls and HTML."""
    language: Languages = None
    """The language filter keeps this language, or a list of them. Sentences are split by the rules of the first.
    Unset: a file's main languages; for sentences the wiki's, or `en`.
    """
    heldout_fraction: float = Field(0.02, gt=0, le=0.5)
    """This share of the documents is held out from training, to measure the loss on."""

    @property
    def languages(self) -> tuple[str, ...]:
        return (self.language,) if self.language and isinstance(self.language, str) else tuple(self.language or ())

    @property
    def sentence_language(self) -> str:
        if self.languages:  # The splitter knows `de`, and would split `de-AT` by the rules of English.
            return re.sub(r"[-_]([a-z]{2}|[a-z]{4}|\d{3})(?![a-z\d])", "", self.languages[0].lower())
        wikis = (re.match(r"wikipedia:(?!simple)([a-z-]+)", source.lower()) for source in self.sources)
        return next((wiki[1] for wiki in wikis if wiki), "en")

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
    """`--tokenizer` names a tokenizer. With it, `vocab_size`, `lowercase` and `strip_accents` have no effect."""
    new_words: Location | None = None
    """This file lists [words to add](training.md#adapting-a-model) to a given tokenizer."""
    relearn: bool | None = None
    """Give the `--init-from` model [a new vocabulary](training.md#a-new-language), from the corpus. Unset: false."""
    min_count: PositiveInt | None = None
    """Beside single letters, a trained vocabulary has only pieces that occur this often. Unset: 1."""
    vocab_size: int = Field(30522, ge=64, le=1_000_000)
    """A trained vocabulary has at most this many tokens."""
    lowercase: bool = True
    """A trained tokenizer turns text into lower case."""
    strip_accents: bool = False
    """A trained tokenizer removes accents. Leave it off for scripts whose marks carry meaning."""


class SampleSettings(Section):
    objective: Literal["mlm", "mlm-nsp", "contrastive"] = "mlm"
    """`mlm` trains on masked words alone, `mlm-nsp` adds next-sentence prediction, and `contrastive` trains
    [an embedder](search.md).
    """
    length: Length = 128
    """A sample has at most this many tokens, special ones included."""
    duplicates: PositiveInt = 1
    """Making pairs or storing masks goes over the documents this many times."""
    short_probability: Probability = 0.1
    """With this probability, a document's pairs aim at a shorter length."""
    static_masks: bool = False
    """Store the masks in the shards. They are drawn by the three mask settings of `train`."""
    bin_size: PositiveInt | None = None
    """Give each range of this many lengths shards of its own."""
    seed: Seed = 0
    """This seeds the pairs, the stored masks, and the choice of which samples share a shard."""

    @property
    def passes(self) -> int:
        """Counts the passes over the documents. Without pairs or stored masks, a second would repeat the first."""
        return self.duplicates if self.static_masks or self.objective == "mlm-nsp" else 1

    @model_validator(mode="after")
    def _bins_fit(self) -> Self:
        if self.bin_size and (self.length % self.bin_size or self.length > 64 * self.bin_size):
            raise ValueError(f"bin_size {self.bin_size} must divide the length {self.length}, into 64 bins at most")
        return self


class BalanceSettings(Section):
    UNKEYED = frozenset({"emit"})

    emit: ShardFormatName | None = None
    """Also write the shards in [another format](migrating.md#shard-formats)."""
    shards: int | None = Field(None, ge=1, le=100_000)
    """Each bin is cut into this many shards. Unset: derived."""
    seed: Seed = 0
    """This seeds the order of the samples in the shards."""
