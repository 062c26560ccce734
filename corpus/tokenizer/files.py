"""Saves and loads a tokenizer as the pipeline keeps it: `tokenizer.json` and `tokenizer_config.json` in a folder."""

import json
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from bert_core.files import write_json

TOKENIZER_FILE, CONFIG_FILE = "tokenizer.json", "tokenizer_config.json"
TOKENIZER_CLASS = "PreTrainedTokenizerFast"
"""This class takes `tokenizer.json` as it is, in transformers 4 and 5. BertTokenizer would rebuild the normaliser."""
BERT_SPECIALS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}
ROBERTA_SPECIALS = dict(zip(BERT_SPECIALS, ("<pad>", "<unk>", "<s>", "</s>", "<mask>"), strict=True))
_SPACE = "▁"
"""SentencePiece writes this for the space before a word."""
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""These are the Thai, Lao, Burmese, Khmer, Japanese and Chinese scripts, which put no spaces between words."""
_UNSPACED_LETTER = re.compile(f"[{UNSPACED}]")


@dataclass(frozen=True)
class Vocabulary:
    """The size, special ids and word boundaries of a tokenizer, which the model and the masking need."""

    size: int
    pad: int
    unknown: int | None
    cls: int
    sep: int
    mask: int
    continues_word: np.ndarray = field(compare=False)
    """It tells for each id whether the token can be a later piece of a word."""
    ends_word: np.ndarray = field(compare=False)
    """It tells for each id whether the token always ends a word, as BPE's punctuation does."""

    @property
    def special_ids(self) -> list[int]:
        """Returns the ids that have a role, in ascending order."""
        return sorted(index for index in {self.pad, self.unknown, self.cls, self.sep, self.mask} if index is not None)

    def starts_word(self, ids: np.ndarray) -> np.ndarray:
        starts: np.ndarray = ~self.continues_word[ids]
        starts[1:] |= self.ends_word[ids[:-1]]
        return starts


def load_tokenizer(folder: Path) -> Tokenizer:
    """Loads a tokenizer. Every process must use this, since how it reads special tokens is not in its files."""
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    read_specials_as_text(tokenizer)
    return tokenizer


def read_specials_as_text(tokenizer: Tokenizer) -> None:
    """Makes the tokenizer split a literal `[MASK]` or `</s>` like any other text."""
    tokenizer.encode_special_tokens = True
    specials = [token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special]
    if not isinstance(tokenizer.model, models.Unigram) or not specials:
        return
    # A Unigram model has the special tokens among its own pieces, so each is cut after its first character.
    pattern = "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in specials)
    cut = pre_tokenizers.Split(Regex(pattern), "merged_with_previous")
    tokenizer.pre_tokenizer = (
        pre_tokenizers.Sequence([tokenizer.pre_tokenizer, cut]) if tokenizer.pre_tokenizer else cut
    )


def load_vocabulary(folder: Path) -> Vocabulary:
    tokenizer = load_tokenizer(folder)
    ids = tokenizer.get_vocab()
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    size = max(ids.values()) + 1
    continues_word, ends_word = _word_boundaries(tokenizer, ids, size)
    return Vocabulary(
        size=size,
        pad=ids[config["pad_token"]],
        unknown=ids.get(config.get("unk_token")),
        cls=ids[config["cls_token"]],
        sep=ids[config["sep_token"]],
        mask=ids[config["mask_token"]],
        continues_word=continues_word,
        ends_word=ends_word,
    )


def _word_boundaries(tokenizer: Tokenizer, ids: dict[str, int], size: int) -> tuple[np.ndarray, np.ndarray]:
    """WordPiece marks the pieces that continue a word. The others mark those that start one, by a space."""
    continues, ends = np.zeros(size, bool), np.zeros(size, bool)
    if isinstance(tokenizer.model, models.WordPiece):
        prefix = tokenizer.model.continuing_subword_prefix
        continues[[index for token, index in ids.items() if token.startswith(prefix) and token != prefix]] = True
    elif isinstance(tokenizer.model, models.Unigram):
        for token, index in ids.items():
            # In a script without spaces a piece is about a word, whereas the text between two spaces is a clause.
            continues[index] = _is_in_word(token[:1]) and not _UNSPACED_LETTER.match(token)
            ends[index] = token != _SPACE and not _is_in_word(token[-1:])
    else:
        texts = tokenizer.decode_batch([[index] for index in ids.values()], skip_special_tokens=False)
        for (token, index), text in zip(ids.items(), texts, strict=True):
            continues[index] = not token.startswith(_SPACE) and _is_in_word(text[:1])
            ends[index] = not _is_in_word(text[-1:])
    return continues, ends


def _is_in_word(character: str) -> bool:
    """A byte-level token may hold part of a character, which decodes as U+FFFD."""
    return character == "\ufffd" or (bool(character) and unicodedata.category(character)[0] in "LMN")


def save_tokenizer(tokenizer: Tokenizer, specials: dict[str, str], folder: Path) -> None:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    marked = {token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special}
    unmarked = [token for token in specials.values() if token not in marked]
    tokenizer.add_special_tokens([AddedToken(token, special=True, normalized=False) for token in unmarked])
    cls, sep = specials["cls_token"], specials["sep_token"]
    if tokenizer.num_special_tokens_to_add(is_pair=False) == 0:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{cls} $A {sep}",
            pair=f"{cls} $A {sep} $B:1 {sep}:1",
            special_tokens=[(token, tokenizer.token_to_id(token)) for token in (cls, sep)],
        )
    tokenizer.save(str(folder / TOKENIZER_FILE))
    write_json(folder / CONFIG_FILE, {"tokenizer_class": TOKENIZER_CLASS, **specials})


def wordpiece(vocabulary: dict[str, int] | None, *, lowercase: bool, strip_accents: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=BERT_SPECIALS["unk_token"]))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer
