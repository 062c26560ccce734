"""Builds a tokenizer from a `tokenizer.json`, a `vocab.txt`, or a `vocab.json` with its `merges.txt`.

The aim is always the ids that transformers gives for the same files, since a model has learned those.
"""

import unicodedata
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from bert_core.errors import UserError
from bert_core.events import warn
from corpus.readers.files.small_files import read_json_object, read_text
from corpus.tokenizer.files import BERT_SPECIALS, TOKENIZER_FILE, wordpiece
from corpus.tokenizer.options import TokenizerOptions

WORDPIECE_FILE, BPE_FILE, MERGES_FILE = "vocab.txt", "vocab.json", "merges.txt"
VOCABULARY_FILES = [TOKENIZER_FILE, WORDPIECE_FILE, BPE_FILE]
"""The first of these that a folder has is read."""

_PLAIN_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
"""These classes take a `tokenizer.json` as it is. The others let their options override it."""
_WORDPIECE_MODELS = ("Bert", "DistilBert", "Electra", "MobileBert", "ConvBert", "SqueezeBert", "LayoutLM", "MPNet")
_BPE_MODELS = ("Roberta", "Bart", "Longformer", "Deberta", "GPT2")
_MODELS_WITH_OWN_CODE = ("BertJapanese", "Bertweet", "Phobert", "Bartpho", "RoFormer", "RoCBert", "Flaubert", "XLM")
"""Their tokenizers split words in Python, so a `tokenizer.json` beside them gives other ids than they do."""


def is_definition(file: Path) -> bool:
    """Tells a file that defines a whole tokenizer from one that only lists a vocabulary."""
    return file.suffix.lower() == ".json" and file.name != BPE_FILE


def check_class(file: Path, options: TokenizerOptions, source: str) -> None:
    """Refuses a tokenizer whose class in transformers does more than its files say."""
    if not options.class_name or options.class_name in _PLAIN_CLASSES:
        return
    model, known = (
        options.class_name.removesuffix("Tokenizer"),
        _BPE_MODELS if file.name == BPE_FILE else _WORDPIECE_MODELS,
    )
    if model in _MODELS_WITH_OWN_CODE or not (is_definition(file) or model in known):
        raise UserError(
            f"The tokenizer of {source} is a {options.tokenizer_class}, which splits text by rules that its "
            f"{file.name} does not hold. Training would get other ids than the model learned, so choose another "
            "model or tokenizer. `bert-pipeline evaluate` can still fine-tune and score such a model."
        )


def read_tokenizer(file: Path, options: TokenizerOptions) -> Tokenizer:
    if is_definition(file):
        return _from_definition(file, options)
    return _from_merges(file, options) if file.name == BPE_FILE else _from_word_pieces(file, options)


def _from_definition(file: Path, options: TokenizerOptions) -> Tokenizer:
    text = read_text(file)
    try:
        tokenizer: Tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(f"{file} is no tokenizer that can be loaded: {error}.") from None
    if options.class_name in _PLAIN_CLASSES:
        return tokenizer
    if isinstance(normalizer := tokenizer.normalizer, normalizers.BertNormalizer):
        if options.class_name in ("BertTokenizer", "DistilBertTokenizer"):  # These start from their own defaults.
            normalizer.lowercase, normalizer.strip_accents, normalizer.handle_chinese_chars = True, None, True
        if options.do_lower_case is not None:
            normalizer.lowercase = options.do_lower_case
        if options.strip_accents is not None:
            normalizer.strip_accents = options.strip_accents
        if options.tokenize_chinese_chars is not None:
            normalizer.handle_chinese_chars = options.tokenize_chinese_chars
    if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel) and options.add_prefix_space is not None:
        tokenizer.pre_tokenizer.add_prefix_space = options.add_prefix_space
    return tokenizer


def _from_merges(file: Path, options: TokenizerOptions) -> Tokenizer:
    """Builds RoBERTa's byte-level BPE."""
    vocabulary, merges_file = read_json_object(file), file.with_name(MERGES_FILE)
    if "Ġ" not in vocabulary or not all(type(index) is int and index >= 0 for index in vocabulary.values()):
        raise UserError(
            f"{file} is no vocabulary of byte-level BPE, with whole numbers as ids. Give a {TOKENIZER_FILE}."
        )
    merges = []
    for number, line in enumerate(read_text(merges_file).split("\n"), 1):
        if not (pair := line.split()) or line.startswith("#version"):
            continue
        if len(pair) != 2 or not all(token in vocabulary for token in (*pair, "".join(pair))):
            raise UserError(
                f"{merges_file}, line {number} merges no two tokens of {file.name}. Use the model's own files."
            )
        merges.append((pair[0], pair[1]))
    if not merges:
        raise UserError(f"{merges_file} holds no merges. Use the model's own files.")
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(options.add_prefix_space))
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _from_word_pieces(file: Path, options: TokenizerOptions) -> Tokenizer:
    """Builds WordPiece. Unless the options say so, the entries show whether case and accents were kept."""
    tokens = [token.strip(" \t") for token in read_text(file).rstrip(" \t\n").split("\n")]
    if BERT_SPECIALS["unk_token"] not in tokens:
        raise UserError(f"{file} is no WordPiece vocabulary with one token on each line: it lacks [UNK].")
    if "" in tokens:
        warn(f"{file}, line {tokens.index('') + 1} is empty. As in transformers, every empty line takes up an id.")
        # Brackets are split off before words are looked up, so no text gives these tokens.
        tokens = [token or f"[empty{index}]" for index, token in enumerate(tokens)]
    words = [token for token in tokens if not (token[0] in "[<" and token[-1] in "]>")]
    cased = sum(word != word.lower() for word in words) > len(words) / 1000
    accented = sum(word != _without_accents(word) for word in words if not word.isascii()) > len(words) / 1000
    lowercase = not cased if options.do_lower_case is None else options.do_lower_case
    tokenizer = wordpiece(
        {token: index for index, token in enumerate(tokens)},
        lowercase=lowercase,
        strip_accents=lowercase and not accented if options.strip_accents is None else options.strip_accents,
    )
    tokenizer.normalizer.handle_chinese_chars = options.tokenize_chinese_chars is not False
    return tokenizer


def _without_accents(word: str) -> str:
    return "".join(part for part in unicodedata.normalize("NFD", word) if unicodedata.category(part) != "Mn")
