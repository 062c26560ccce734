"""Brings a user's tokenizer into the store: from the Hub, from a folder, or from its vocabulary's file."""

from pathlib import Path

from tokenizers import AddedToken, Tokenizer, processors

from bert_core.errors import UserError
from bert_core.files import file_digest
from bert_core.hub import locate
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, Store
from corpus.tokenizer.files import BERT_SPECIALS, ROBERTA_SPECIALS, TOKENIZER_FILE, save_tokenizer
from corpus.tokenizer.options import MODEL_CONFIG_FILE, OPTION_FILES, Token, TokenizerOptions
from corpus.tokenizer.vocabulary_files import (
    BPE_FILE,
    MERGES_FILE,
    VOCABULARY_FILES,
    WORDPIECE_FILE,
    check_class,
    is_definition,
    read_tokenizer,
)


def import_tokenizer(store: Store, source: str) -> Output:
    main = _vocabulary_file(source)
    options = TokenizerOptions.beside(main)
    check_class(main, options, source)

    def build(folder: Path) -> Counters:
        tokenizer = _with_options(main, options, source)
        specials = _specials(tokenizer, options, source)
        if main.name == BPE_FILE:
            _frame_as_roberta(tokenizer, specials, bool(options.add_prefix_space))
        save_tokenizer(tokenizer, specials, folder)
        return {"size": max(tokenizer.get_vocab().values()) + 1}

    names = [*OPTION_FILES, MERGES_FILE] if main.name == BPE_FILE else OPTION_FILES
    beside = filter(Path.is_file, map(main.with_name, names))
    inputs = {"tokenizer": file_digest(main)} | {file.name: file_digest(file) for file in beside}
    return store.build(Spec("tokenizer", _version(main, options, source), inputs=inputs), build)


def _version(main: Path, options: TokenizerOptions, source: str) -> int:
    """Version 1 ignored some options. Only a tokenizer that they change needs another key."""
    if not is_definition(main):
        has_options = options.tokenize_chinese_chars is False or _added_tokens(options) or options.further_specials()
        return 2 if has_options else 1
    if options == TokenizerOptions():
        return 1
    as_defined = read_tokenizer(main, TokenizerOptions())
    return 1 if _with_options(main, options, source).to_str() == as_defined.to_str() else 2


def _with_options(main: Path, options: TokenizerOptions, source: str) -> Tokenizer:
    tokenizer = read_tokenizer(main, options)
    _add_tokens(tokenizer, options, source)
    return tokenizer


def _vocabulary_file(source: str) -> Path:
    path = locate(source, [*VOCABULARY_FILES, MERGES_FILE, *OPTION_FILES, MODEL_CONFIG_FILE], "tokenizer")
    candidates = [path / name for name in VOCABULARY_FILES] if path.is_dir() else [path]
    if main := next((file for file in candidates if file.is_file() and file.suffix != ".model"), None):
        return main
    raise UserError(
        f"{source} holds no {TOKENIZER_FILE}, no {WORDPIECE_FILE} and no {BPE_FILE}. Give --tokenizer one that does. "
        f"A SentencePiece .model file is not read: with the package sentencepiece installed, transformers' "
        f"`AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)` turns it into a {TOKENIZER_FILE}."
    )


def _added_tokens(options: TokenizerOptions) -> list[tuple[int, Token]]:
    """Returns the added tokens in the order of their ids, without BERT's own, which saving marks in any case."""
    tokens = sorted(options.added_tokens_decoder.items())
    return [(index, token) for index, token in tokens if token.content not in BERT_SPECIALS.values()]


def _add_tokens(tokenizer: Tokenizer, options: TokenizerOptions, source: str) -> None:
    """Adds the tokens that only the options list, and checks that each gets the id that they give it."""
    present = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    specials = set(options.further_specials())
    missing = [(index, token) for index, token in _added_tokens(options) if token.content not in present]
    marked = [token.model_copy(update={"special": token.special or token.content in specials}) for _, token in missing]
    tokenizer.add_tokens([token.as_added() for token in marked])
    for index, token in missing:
        if (actual := tokenizer.token_to_id(token.content)) != index:
            raise UserError(
                f"The tokenizer {source} lists the added token {token.content!r} under the id {index}, but its "
                f"vocabulary leaves it the id {actual}. Check that the tokenizer's files belong together."
            )
    unmarked = sorted(specials - present - {token.content for token in marked})
    tokenizer.add_special_tokens([token for token in unmarked if tokenizer.token_to_id(token) is not None])


def _specials(tokenizer: Tokenizer, options: TokenizerOptions, source: str) -> dict[str, str]:
    specials = {}
    for role, usual in BERT_SPECIALS.items():
        named: Token | None = getattr(options, role)
        candidates = (named.content if named else None, usual, ROBERTA_SPECIALS[role])
        if known := [token for token in candidates if token and tokenizer.token_to_id(token) is not None]:
            specials[role] = known[0]
        elif role != "unk_token":  # Byte-level tokenizers need none.
            raise UserError(
                f"The tokenizer {source} has no {usual} token and no {ROBERTA_SPECIALS[role]}, and an encoder needs "
                "one. Choose another."
            )
    return specials


def _frame_as_roberta(tokenizer: Tokenizer, specials: dict[str, str], add_prefix_space: bool) -> None:
    """Frames a pair as `<s> A </s></s> B </s>`, and lets a mask stand for a word together with the space before it."""
    tokenizer.add_special_tokens([AddedToken(specials["mask_token"], lstrip=True, special=True, normalized=False)])
    ids = tokenizer.get_vocab()
    sep, cls = ((specials[role], ids[specials[role]]) for role in ("sep_token", "cls_token"))
    tokenizer.post_processor = processors.RobertaProcessing(sep, cls, add_prefix_space=add_prefix_space)
