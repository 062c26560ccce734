"""Extends a tokenizer by a domain's words. Every old token keeps its id."""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from bert_core.errors import UserError
from bert_core.events import say
from bert_core.files import json_digest, write_json, write_text
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, Store
from corpus.readers.files.small_files import read_text
from corpus.tokenizer.files import CONFIG_FILE, TOKENIZER_FILE, load_tokenizer, load_vocabulary

NEW_WORDS_FILE = "new_words.json"
MAX_WORDS = 100_000
SCORE_MARGIN = 1e-3
"""In a Unigram model, a new word's log-probability exceeds that of its old pieces by this much."""


def with_new_words(store: Store, base: Output, file: Path) -> Output:
    """Returns the tokenizer `base` with the words added that `file` lists, one on each line."""
    base.read()
    tokenizer = load_tokenizer(base.folder)
    definition = json.loads((base.folder / TOKENIZER_FILE).read_bytes())
    if definition["model"]["type"] not in ("WordPiece", "BPE", "Unigram"):
        raise UserError(f"tokenizer.new_words extends WordPiece, BPE and Unigram, not {definition['model']['type']}.")
    pieces = _pieces_of_new_words(tokenizer, file)
    say(f"{file} adds {len(pieces):,} words to the tokenizer's {base.counters['size']:,} tokens")
    if not pieces:
        return base

    def build(folder: Path) -> Counters:
        ids = {word: base.counters["size"] + number for number, word in enumerate(pieces)}
        extended = _extended(definition, tokenizer.get_vocab() | ids, pieces)
        write_text(folder / TOKENIZER_FILE, extended.to_str(pretty=True))
        write_text(folder / CONFIG_FILE, (base.folder / CONFIG_FILE).read_text("utf-8"))
        write_json(folder / NEW_WORDS_FILE, {ids[word]: pieces[word] for word in pieces})
        return {"size": load_vocabulary(folder).size}

    inputs = {"tokenizer": base.digest(), "words": json_digest(list(pieces))}
    return store.build(Spec("tokenizer", 1, inputs=inputs), build)


def read_new_words(tokenizer: Path) -> dict[int, list[int]]:
    """Returns, for the id of each added word, the ids that the word was split into before."""
    file = tokenizer / NEW_WORDS_FILE
    return {int(word): pieces for word, pieces in json.loads(file.read_bytes()).items()} if file.exists() else {}


def _pieces_of_new_words(tokenizer: Tokenizer, file: Path) -> dict[str, list[int]]:
    """Returns each new word's old ids. The word is spelt as in a vocabulary: normalised, and with its space, if any."""
    lines = read_text(file).split("\n")
    if not 0 < sum(bool(line.strip()) for line in lines) <= MAX_WORDS:
        raise UserError(f"{file} must hold 1 to {MAX_WORDS:,} words, one on each line.")
    pieces = {}
    for number, line in enumerate(lines, 1):
        text = f" {line.strip()}"
        normal = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
        if not normal.strip():
            continue
        parts = tokenizer.pre_tokenizer.pre_tokenize_str(normal) if tokenizer.pre_tokenizer else [(normal, None)]
        if len(parts) > 1:
            raise UserError(
                f"{file}, line {number}: the tokenizer splits {line.strip()[:60]!r} into {len(parts)} words before it "
                "looks them up. Put one word on each line, with no spaces or punctuation."
            )
        if tokenizer.token_to_id(parts[0][0]) is None:
            pieces[parts[0][0]] = tokenizer.encode(text, add_special_tokens=False).ids
    return pieces


def _extended(definition: dict[str, Any], vocabulary: dict[str, int], pieces: dict[str, list[int]]) -> Tokenizer:
    """Puts the words into the model's own vocabulary, since `add_tokens` would also cut them out of longer words."""
    model = definition["model"] | {"vocab": vocabulary}
    if model["type"] == "BPE":
        model["ignore_merges"] = True  # A word in the vocabulary then needs no merges that lead to it.
    elif model["type"] == "Unigram":
        model["vocab"] = _scored(definition["model"]["vocab"], vocabulary, pieces)
    extended: Tokenizer = Tokenizer.from_str(json.dumps(definition | {"model": model}))
    return extended


def _scored(old: list[list[Any]], vocabulary: dict[str, int], pieces: dict[str, list[int]]) -> list[list[Any]]:
    """Lists a Unigram model's tokens with their scores. A new word just beats its old pieces, and so replaces them."""
    scored = list(old)
    for token, index in sorted(vocabulary.items(), key=lambda entry: entry[1]):
        if index >= len(old):  # These are the added tokens that follow the model's own, and then the new words.
            scored.append([token, sum(scored[piece][1] for piece in pieces.get(token, [])) + SCORE_MARGIN])
    return scored
