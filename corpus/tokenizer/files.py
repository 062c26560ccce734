"""Saves and loads a tokenizer as the pipeline keeps it: `tokenizer.json` and `tokenizer_config.json` in a folder."""

import json
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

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

    def starts_word(self, ids: np.ndarray) -> np.ndarray:
        starts: np.ndarray = ~self.continues_word[ids]
        starts[1:] |= self.ends_word[ids[:-1]]
        return starts


def load_tokenizer(folder: Path) -> Tokenizer:
    """Loads a tokenizer. Every process must use this, since the setting below survives neither pickling nor saving."""
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    tokenizer.encode_special_tokens = True  # A literal "[MASK]" in the text is split like any other text.
    return tokenizer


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
    """WordPiece marks the pieces that continue a word. BPE marks those that start one, by a leading space."""
    continues, ends = np.zeros(size, bool), np.zeros(size, bool)
    if isinstance(tokenizer.model, models.WordPiece):
        prefix = tokenizer.model.continuing_subword_prefix
        continues[[index for token, index in ids.items() if token.startswith(prefix) and token != prefix]] = True
    else:
        texts = tokenizer.decode_batch([[index] for index in ids.values()], skip_special_tokens=False)
        for (token, index), text in zip(ids.items(), texts, strict=True):
            continues[index] = not token.startswith("▁") and _is_in_word(text[:1])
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
