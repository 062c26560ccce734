"""Turns a task's examples into rows of token ids, with the tokenizer of whichever model is fine-tuned."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import transformers
from pydantic import BaseModel
from transformers.tokenization_utils_base import LARGE_INTEGER

from bert_core.errors import UserError
from corpus.labelled.task import Example
from corpus.samples.ragged_arrays import flatten, offsets_of
from corpus.shards import INPUT_IDS, SECOND_SEGMENT
from corpus.tokenizer.files import TOKENIZER_FILE, read_specials_as_text
from corpus.tokenizer.options import TokenizerOptions
from training.data.batch import IGNORED, Batch, long_tensor

LABEL, TAGS, WORDS, IS_CUT = "label", "tags", "words", "is_cut"
USUAL_LIMIT = 512
"""This is the longest row for a model that names no limit of its own."""
TASK_INPUTS = "bert_pipeline"
"""A fine-tuned model's config has its `TaskInputs` under this key of `task_specific_params`."""
_IDS = pa.list_(pa.int32())


class TaskInputs(BaseModel):
    """What a model was fine-tuned to read, so that `predict` finds the same in a new file."""

    texts: int | None = None
    """This is 1, or 2 for pairs. A model from elsewhere does not say."""
    columns: tuple[str, ...] = ()
    """These are the names of the texts' columns, unless they were the usual ones."""


def load_auto_tokenizer(folder: Path, config: Any, *, split_special_tokens: bool = True) -> Any:
    """Loads a model's tokenizer. By default it reads a `[SEP]` in a user's text as plain text."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, split_special_tokens=split_special_tokens, trust_remote_code=False
        )
    except Exception as error:  # The library `tokenizers` raises nothing narrower.
        raise UserError(_why_not_loaded(folder, error)) from None
    # With no files to read, transformers makes a tokenizer that knows nothing but its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{folder} holds no tokenizer that can be loaded. Save the model's tokenizer into it.")
    if len(tokenizer) > config.vocab_size:
        raise UserError(
            f"The tokenizer in {folder} has {len(tokenizer):,} tokens, and the model {config.vocab_size:,}."
        )
    if split_special_tokens and tokenizer.is_fast:
        read_specials_as_text(tokenizer.backend_tokenizer)
    return tokenizer


def _why_not_loaded(folder: Path, error: Exception) -> str:
    name = TokenizerOptions.beside(folder / TOKENIZER_FILE).tokenizer_class or "tokenizer"
    cause = " ".join(str(error).split())[:300].rstrip(".")
    if isinstance(error, ImportError):
        return f"The {name} in {folder} needs a package that is not installed: {cause}. Install it."
    if any(folder.glob("*.model")) and not (folder / TOKENIZER_FILE).exists():
        return (
            f"The {name} in {folder} has a SentencePiece model and no {TOKENIZER_FILE}, and cannot be loaded. "
            "Install the package sentencepiece, which transformers needs to read it."
        )
    return f"{folder} holds no {name} that can be loaded: {cause}. Save the model's tokenizer into it."


def length_limit(model: Any, tokenizer: Any, asked: int | None = None) -> int:
    """Returns the most tokens in a row: `asked` or else the tokenizer's limit, and at most the model's positions."""
    positions = getattr(model.config, "max_position_embeddings", 0)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:  # RoBERTa's positions start after it.
        positions -= padding + 1
    limits = [limit for limit in (positions, asked or tokenizer.model_max_length) if 0 < limit < LARGE_INTEGER]
    return int(min(limits, default=USUAL_LIMIT))


def labelled_rows(examples: list[Example], tokenizer: Any, length: int) -> pa.Table:
    """Returns one row for each example, cut to `length` tokens."""
    encoded = _encoded(examples, tokenizer, length)
    is_cut = np.array([len(ids) == length for ids in encoded["input_ids"]])
    if is_cut.any():  # Some of these may fit exactly.
        with_more_room = _encoded([examples[row] for row in np.flatnonzero(is_cut)], tokenizer, length + 1)
        is_cut[is_cut.copy()] = [len(ids) > length for ids in with_more_room["input_ids"]]
    return pa.table(
        {
            INPUT_IDS: pa.array(encoded["input_ids"], _IDS),
            SECOND_SEGMENT: [types.index(1) if 1 in types else len(types) for types in encoded["token_type_ids"]],
            LABEL: [example.label for example in examples],
            IS_CUT: is_cut,
        }
    )


def needs_of(rows: pa.Table) -> np.ndarray:
    """Returns what each row takes of a `Capacity`: its tokens, its tags or else one target, and one sequence."""
    lengths = flatten(rows[INPUT_IDS])[1]
    targets = ones = np.ones_like(lengths)
    if TAGS in rows.column_names:
        targets = np.add.reduceat(flatten(rows[TAGS])[0] != IGNORED, offsets_of(lengths)[:-1])
    return np.stack([lengths, targets, ones])


def count_cut(rows: pa.Table) -> int:
    """Counts the rows that lost tokens. A long tagged sentence is split instead, so it never counts."""
    return int(rows[IS_CUT].to_numpy().sum()) if IS_CUT in rows.column_names else 0


def _encoded(examples: list[Example], tokenizer: Any, length: int) -> Any:
    firsts, seconds = [example.first for example in examples], [example.second for example in examples]
    texts = [firsts] if seconds[0] is None else [firsts, seconds]
    return tokenizer(*texts, truncation=True, max_length=length, return_token_type_ids=True)


def tagged_batch(rows: pa.Table) -> Batch:
    """Concatenates rows of `tagged_rows`. Each word's first token takes the place of a masked one."""
    tags = flatten(rows[TAGS])[0]
    positions = np.flatnonzero(tags != IGNORED)
    return replace(Batch.of(rows), masked_positions=long_tensor(positions), masked_labels=long_tensor(tags[positions]))


def words_of(rows: pa.Table) -> np.ndarray:
    """Returns the number of the word that each of a tagger's outputs for these rows belongs to."""
    words = flatten(rows[WORDS])[0]
    return np.asarray(words[words != IGNORED])


def tagged_rows(examples: list[Example], tokenizer: Any, length: int) -> pa.Table:
    """Gives each word's first token the word's tag and its number among all words. A long sentence is split."""
    windows = _windows if tokenizer.is_fast else _windows_word_by_word
    ids, words = (list(column) for column in zip(*windows(examples, tokenizer, length), strict=True))
    tags = np.concatenate([example.classes for example in examples])
    tagged = [np.where(row == IGNORED, IGNORED, tags[row.clip(0)]) for row in words]
    return pa.table({INPUT_IDS: pa.array(ids, _IDS), TAGS: pa.array(tagged, _IDS), WORDS: pa.array(words, _IDS)})


def _windows(examples: list[Example], tokenizer: Any, length: int) -> Iterator[tuple[list[int], np.ndarray]]:
    earlier_words = 0
    for example in examples:
        # The words are joined into running text, since BPE tells a word's start by the space before it.
        options = {"max_length": length, "return_overflowing_tokens": True, "return_offsets_mapping": True}
        encoded = tokenizer([" ".join(example.first)], truncation=True, **options)
        starts, last_tagged = np.cumsum([0, *(len(word) + 1 for word in example.first)]), -1
        for ids, offsets in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
            words = np.full(len(ids), IGNORED)
            for at, (start, end) in enumerate(offsets):
                if end > start and (word := int(np.searchsorted(starts, end)) - 1) > last_tagged:
                    words[at], last_tagged = earlier_words + word, word
            yield ids, words
        earlier_words += len(example.first)


def _windows_word_by_word(
    examples: list[Example], tokenizer: Any, length: int
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Serves a tokenizer that is written in Python, which does not tell where in the text its tokens lie."""
    room, earlier_words = length - tokenizer.num_special_tokens_to_add(), 0
    leading = tokenizer.build_inputs_with_special_tokens([IGNORED]).index(IGNORED)
    for example in examples:
        pieces = [tokenizer.encode(word, add_special_tokens=False) for word in example.first]
        tokens = [token for piece in pieces for token in piece]
        numbered = enumerate(pieces, earlier_words)
        firsts = [IGNORED if at else word for word, piece in numbered for at in range(len(piece))]
        for start in range(0, max(1, len(tokens)), room):
            ids = tokenizer.build_inputs_with_special_tokens(tokens[start : start + room])
            words, part = np.full(len(ids), IGNORED), firsts[start : start + room]
            words[leading : leading + len(part)] = part
            yield ids, words
        earlier_words += len(example.first)
