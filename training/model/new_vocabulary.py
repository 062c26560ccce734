"""Gives a pre-trained model a new vocabulary, in which each token starts from its pieces in the old one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from tokenizers import Tokenizer, models
from torch import Tensor
from torch.nn.functional import normalize

from bert_core.families import FAMILIES, family_name, token_ids_for
from corpus.tokenizer.files import Vocabulary

DIGIT, LETTER = "7", "q"
"""A token is spelt after one of these, since hardly any BPE or Unigram vocabulary joins a digit with a letter."""
CAPITAL_OFFSET = 1.5
"""If the old vocabulary has no capitals, tokens with one share an offset of this size, relative to an embedding's."""


@torch.no_grad()
def with_new_vocabulary(
    model: Any, old: Tokenizer, old_vocabulary: Vocabulary, new: Tokenizer, new_vocabulary: Vocabulary
) -> Any:
    """Returns a masked language model like `model` that reads the WordPiece tokenizer `new`."""
    tokens = sorted(ids := new.get_vocab(), key=ids.__getitem__)
    fallback = [old_vocabulary.mask if old_vocabulary.unknown is None else old_vocabulary.unknown]
    split = _splitter(old)
    pieces = [split(token) or fallback for token in tokens]
    for role in ("pad", "unknown", "cls", "sep", "mask"):
        old_id = getattr(old_vocabulary, role)
        pieces[getattr(new_vocabulary, role)] = fallback if old_id is None else [old_id]

    renewed, dropped_positions = _with_config_for(new_vocabulary, model)
    weights = model.state_dict()
    for name, weight in renewed.state_dict().items():
        before = weights[name]
        if "position_embeddings" in name:
            weight.copy_(before[dropped_positions:])
        elif not has_a_row_for_each_token(name):
            weight.copy_(before)
        elif weight.ndim == 1:  # A token is no likelier than the rarest of its pieces.
            weight.copy_(torch.stack([before[own].min() for own in pieces]))
        else:
            weight.copy_(torch.stack([before[own].mean(0) for own in pieces]))

    words, old_words = renewed.get_input_embeddings().weight, model.get_input_embeddings().weight
    ordinary = set(range(len(tokens))) - set(new_vocabulary.special_ids)
    # The tokens of a script that the old vocabulary lacks would otherwise all start alike.
    unknown = sorted(index for index in ordinary if pieces[index] == fallback)
    words[unknown] += old_words.std() * torch.randn(len(unknown), words.shape[1])
    made_up = {*unknown, *(index for index in ordinary if len(pieces[index]) > 1)}
    if split("A") == split("a"):
        capitalised = {index for index in ordinary if tokens[index] != tokens[index].lower()}
        words[sorted(capitalised)] += CAPITAL_OFFSET * old_words.std() * torch.randn(words.shape[1])
        made_up |= capitalised
    words[sorted(made_up)] = _at_usual_distance(words[sorted(made_up)], old_words)
    return renewed


def _at_usual_distance(rows: Tensor, old_words: Tensor) -> Tensor:
    """A mean of embeddings lies nearer to the centre than a real one, so it is moved out to where those lie."""
    centre = old_words.mean(0)
    distance: Tensor = (old_words - centre).norm(dim=1).mean()
    return centre + distance * normalize(rows - centre, dim=1)


def _splitter(old: Tokenizer) -> Callable[[str], list[int]]:
    """Returns a function that gives the old ids of a new token, which starts with ## if it continues a word."""
    if not isinstance(old.model, models.WordPiece):
        return partial(_pieces_in_running_text, old)
    prefix, words = old.model.continuing_subword_prefix, old.get_vocab()
    endings = {token: index for token, index in words.items() if token.startswith(prefix)}
    endings |= {token.removeprefix(prefix): index for token, index in endings.items()}
    inside_word = Tokenizer.from_str(old.to_str())
    unknown = old.model.unk_token
    vocabulary = endings | {unknown: words[unknown]}
    inside_word.model = models.WordPiece(vocabulary, unk_token=unknown, continuing_subword_prefix=prefix)

    def split(token: str) -> list[int]:
        tokenizer = inside_word if token.startswith("##") else old
        return list(tokenizer.encode(token.removeprefix("##"), add_special_tokens=False).ids)

    return split


def _pieces_in_running_text(old: Tokenizer, token: str) -> list[int]:
    """BPE and Unigram tell a word's start by the space before it, so the token is spelt as it would stand in a text."""
    text = token.removeprefix("##")
    before = (LETTER if text[:1].isdigit() else DIGIT) + " " * token[0].isalnum()
    encoded = old.encode(before + text, add_special_tokens=False)
    return [index for index, (_, end) in zip(encoded.ids, encoded.offsets, strict=True) if end > len(before)]


def _with_config_for(vocabulary: Vocabulary, model: Any) -> tuple[Any, int]:
    """Builds the model anew. RoBERTa's positions start after the padding id, so a lower one leaves rows to drop."""
    old = model.config.to_dict()
    config = old | token_ids_for(old, vocabulary.pad, vocabulary.cls, vocabulary.sep) | {"vocab_size": vocabulary.size}
    family = FAMILIES[family_name(config)]
    dropped_positions = family.first_position(old) - family.first_position(config)
    config["max_position_embeddings"] -= dropped_positions
    return type(model)(type(model.config).from_dict(config)), dropped_positions


def has_a_row_for_each_token(name: str) -> bool:
    """Tells by its name whether a weight is the word embeddings, the decoder or the decoder's bias."""
    owners = ("word_embeddings.", "tok_embeddings.", "decoder.", "vocab_projector.", "predictions.bias", "lm_head.bias")
    return any(owner in name for owner in owners)
