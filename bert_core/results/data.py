"""What the data stages count: download, preprocess and balance."""

from typing import Any

from pydantic import BaseModel, Field

from bert_core.results.base import Result


class DownloadedFile(Result):
    name: str
    digest: str
    size: int
    max_documents: int | None
    """Only this many of the file's documents are read. None stands for all."""
    key: str | None
    """The file's key in the store. A local file is read where it lies, and has none."""


class DownloadCounts(Result):
    files: list[DownloadedFile]
    task_rows: dict[str, list[int]] = Field(default={})
    """Each task's numbers of training rows and of dev rows."""
    uses: dict[str, str] = Field(default={})
    """The digests of the other outputs that this one needs, by `kind/key`."""


class DropCounts(BaseModel):
    counts: dict[str, int] = {}
    """The counts by reason. A reason starts with its unit, as in "documents: redirect"."""
    examples: dict[str, list[str]] = {}
    guesses: dict[str, str] = {}
    """What was assumed about the input and could be wrong, each with the first file that it concerns."""
    further_files: dict[str, int] = Field(default={}, exclude_if=lambda counts: not counts)
    """The number of other files that each guess concerns."""


class SampleCounts(Result):
    """What preprocess counts, whether the corpus is text or shards."""

    formats: dict[str, int]
    """The number of files that were read in each format."""
    train_samples: int
    train_tokens: int
    heldout_samples: int
    heldout_tokens: int
    vocabulary_size: int
    tokenizer_key: str
    uses: dict[str, str] = Field(default={})
    heldout_limit: int | None = None
    """A document is held out if its hash is at most this. Imported shards have no such limit."""


class TextCounts(SampleCounts):
    tokens: int
    """The tokens that were read, before any document was dropped."""
    documents: int
    """The documents that were kept, the held-out ones included."""
    heldout_documents: int
    heldout_has_near_copies: bool = False
    """This is true if the documents are so alike that none could be held out without a near copy in training."""
    random_pairs: int | None = None
    """The sentence pairs with a random second half. It is None unless the samples are pairs."""
    length_histogram: list[int]
    unknown_share: float
    pieces_per_word: float
    drops: DropCounts
    slow_because: str | None
    """Why a WordPiece tokenizer ran on the slower reference encoder, if it did."""


class ImportCounts(SampleCounts):
    rows: int
    pairs: int
    heldout_files: int
    heldout_copies: int = 0
    """The rows that were left out because they repeat held-out text."""
    dev_rows: int = 0
    """The rows that were left out because they quote a task's dev set."""
    longest: int
    """The length of the longest row, in tokens."""
    stored_masks: bool


class BalanceCounts(Result):
    rows: int
    tokens: int
    shard_rows: list[int]
    bin_rows: list[int] | None = None
    """The rows in each length bin, if there are bins."""


def parse_samples(counters: dict[str, Any]) -> TextCounts | ImportCounts:
    """Parses the counters of a preprocess output."""
    return (TextCounts if "documents" in counters else ImportCounts).model_validate(counters)
