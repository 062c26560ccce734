"""Brings a user's tokenizer into the store: from the Hub, a folder, a `tokenizer.json` or a `vocab.txt`."""

import unicodedata
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from bert_core.errors import UserError
from bert_core.files import file_digest
from bert_core.hub import locate
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, Store
from corpus.readers.files.small_files import read_json_object, read_text
from corpus.tokenizer.files import (
    BERT_SPECIALS,
    CONFIG_FILE,
    TOKENIZER_FILE,
    load_vocabulary,
    save_tokenizer,
    wordpiece,
)

VOCABULARY_FILE, SPECIALS_FILE = "vocab.txt", "special_tokens_map.json"
_ROBERTA_SPECIALS = dict(zip(BERT_SPECIALS, ("<pad>", "<unk>", "<s>", "</s>", "<mask>"), strict=True))


def import_tokenizer(store: Store, source: str) -> Output:
    path = locate(source, [TOKENIZER_FILE, VOCABULARY_FILE, CONFIG_FILE, SPECIALS_FILE], "tokenizer")
    candidates = [path / TOKENIZER_FILE, path / VOCABULARY_FILE] if path.is_dir() else [path]
    if not (main := next(filter(Path.is_file, candidates), None)):
        raise UserError(f"{source} holds no {TOKENIZER_FILE} and no {VOCABULARY_FILE}. Give --tokenizer one that does.")
    configs = [file for file in (main.with_name(SPECIALS_FILE), main.with_name(CONFIG_FILE)) if file.is_file()]

    def build(folder: Path) -> Counters:
        config = {key: value for file in configs for key, value in read_json_object(file).items()}
        tokenizer = _from_json(main) if main.suffix.lower() == ".json" else _from_vocabulary(main, config)
        save_tokenizer(tokenizer, _specials(tokenizer, config, source), folder)
        return {"size": load_vocabulary(folder).size}

    inputs = {"tokenizer": file_digest(main)} | {file.name: file_digest(file) for file in configs}
    return store.build(Spec("tokenizer", 1, inputs=inputs), build)


def _from_json(file: Path) -> Tokenizer:
    text = read_text(file)
    try:
        tokenizer: Tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(f"{file} is no tokenizer that can be loaded: {error}.") from None
    return tokenizer


def _from_vocabulary(file: Path, config: dict[str, Any]) -> Tokenizer:
    """Builds a WordPiece tokenizer. Unless `config` says so, the entries show whether case and accents were kept."""
    tokens = [token.strip(" \t") for token in read_text(file).rstrip(" \t\n").split("\n")]
    if "" in tokens:
        raise UserError(f"{file}, line {tokens.index('') + 1} is empty, and a token's id is its line. Remove the line.")
    if BERT_SPECIALS["unk_token"] not in tokens:
        raise UserError(f"{file} is no WordPiece vocabulary with one token on each line: it lacks [UNK].")
    words = [token for token in tokens if not (token[0] in "[<" and token[-1] in "]>")]
    cased = sum(word != word.lower() for word in words) > len(words) / 1000
    accented = sum(word != _without_accents(word) for word in words if not word.isascii()) > len(words) / 1000
    lowercase = config.get("do_lower_case", not cased)
    strip_accents = config.get("strip_accents")
    return wordpiece(
        {token: index for index, token in enumerate(tokens)},
        lowercase=lowercase,
        strip_accents=lowercase and not accented if strip_accents is None else strip_accents,
    )


def _without_accents(word: str) -> str:
    return "".join(part for part in unicodedata.normalize("NFD", word) if unicodedata.category(part) != "Mn")


def _specials(tokenizer: Tokenizer, config: dict[str, Any], source: str) -> dict[str, str]:
    specials = {}
    for role, usual in BERT_SPECIALS.items():
        named = config.get(role)
        candidates = (named.get("content") if isinstance(named, dict) else named, usual, _ROBERTA_SPECIALS[role])
        if known := [token for token in candidates if token and tokenizer.token_to_id(token) is not None]:
            specials[role] = known[0]
        elif role != "unk_token":  # Byte-level tokenizers need none.
            raise UserError(f"The tokenizer {source} has no {usual} token, which BERT needs. Choose another.")
    return specials
