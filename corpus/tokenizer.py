"""The tokenizer as the pipeline keeps it: `tokenizer.json` and `tokenizer_config.json` in one folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from bert_core.files import write_json

TOKENIZER_FILE, CONFIG_FILE = "tokenizer.json", "tokenizer_config.json"
BERT_SPECIALS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}


@dataclass(frozen=True)
class Vocabulary:
    """What the model and the masking need to know of a tokenizer."""

    size: int
    pad: int
    unknown: int | None
    cls: int
    sep: int
    mask: int


def load_tokenizer(folder: Path) -> Tokenizer:
    """The only way to a tokenizer, in every process: the setting below survives neither pickling nor saving."""
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    tokenizer.encode_special_tokens = True  # a literal "[MASK]" in the text is split like any other text
    return tokenizer


def load_vocabulary(folder: Path) -> Vocabulary:
    ids = load_tokenizer(folder).get_vocab()
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    return Vocabulary(
        size=max(ids.values()) + 1,
        pad=ids[config["pad_token"]],
        unknown=ids.get(config.get("unk_token")),
        cls=ids[config["cls_token"]],
        sep=ids[config["sep_token"]],
        mask=ids[config["mask_token"]],
    )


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
    # This class takes tokenizer.json as it is. BertTokenizer would rebuild the normaliser from its own defaults.
    write_json(folder / CONFIG_FILE, {"tokenizer_class": "PreTrainedTokenizerFast", **specials})


def wordpiece(vocabulary: dict[str, int] | None, *, lowercase: bool, strip_accents: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=BERT_SPECIALS["unk_token"]))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer
