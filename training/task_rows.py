"""A task's examples as rows of token ids, under any model's own tokenizer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import transformers

from bert_core.errors import UserError
from corpus.evaluation.task import Example
from corpus.shards import INPUT_IDS, SECOND_SEGMENT
from training.batch import IGNORED

LABEL, TAGS, WORDS = "label", "tags", "words"
_IDS = pa.list_(pa.int32())


def load_tokenizer(folder: Path, config: Any, *, split_special_tokens: bool = True) -> Any:
    """Unless told otherwise, a `[SEP]` in a user's text stays text."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, split_special_tokens=split_special_tokens)
    except (OSError, ValueError, TypeError):
        tokenizer = None
    # With no files to read, transformers makes a tokenizer that knows nothing but its special tokens.
    if tokenizer is None or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{folder} holds no tokenizer that can be loaded. Save the model's tokenizer into it.")
    if len(tokenizer) > config.vocab_size:
        raise UserError(
            f"The tokenizer in {folder} has {len(tokenizer):,} tokens, and the model {config.vocab_size:,}."
        )
    return tokenizer


def longest_row(config: Any, tokenizer: Any) -> int:
    return int(min(filter(None, [getattr(config, "max_position_embeddings", None), tokenizer.model_max_length])))


def labelled_rows(examples: list[Example], tokenizer: Any, length: int) -> pa.Table:
    """One for each example, cut to `length`."""
    firsts, seconds, labels = (list(column) for column in zip(*examples, strict=True))
    texts = [firsts] if seconds[0] is None else [firsts, seconds]
    encoded = tokenizer(*texts, truncation=True, max_length=length, return_token_type_ids=True)
    return pa.table(
        {
            INPUT_IDS: pa.array(encoded["input_ids"], _IDS),
            SECOND_SEGMENT: [types.index(1) if 1 in types else len(types) for types in encoded["token_type_ids"]],
            LABEL: labels,
        }
    )


def tagged_rows(examples: list[Example], tokenizer: Any, length: int) -> pa.Table:
    """A word's first token has its tag, and its number among all words. A long sentence takes several rows."""
    ids, words = (list(column) for column in zip(*_windows(examples, tokenizer, length), strict=True))
    tags = np.concatenate([np.atleast_1d(example.label) for example in examples])
    tagged = [np.where(row == IGNORED, IGNORED, tags[row.clip(0)]) for row in words]
    return pa.table({INPUT_IDS: pa.array(ids, _IDS), TAGS: pa.array(tagged, _IDS), WORDS: pa.array(words, _IDS)})


def _windows(examples: list[Example], tokenizer: Any, length: int) -> Iterator[tuple[list[int], np.ndarray]]:
    earlier_words = 0
    for example in examples:
        # As running text, since BPE tells a word's start by the space before it.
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
