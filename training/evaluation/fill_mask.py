"""Asks a masked language model for the words that are masked in a text."""

import re
from pathlib import Path
from typing import TypedDict

import torch
import transformers

from bert_core.errors import UserError
from training.data.task_rows import length_limit, load_auto_tokenizer
from training.model.build import load_model

MASK = re.compile(r"\[mask\]|<mask>", re.IGNORECASE)


class Guess(TypedDict):
    word: str
    probability: float


@torch.no_grad()
def guesses(folder: Path, text: str, top: int) -> list[list[Guess]]:
    """Returns the `top` likeliest tokens for each mask in the text."""
    model = load_model(transformers.AutoModelForMaskedLM, folder, needs_head=True).eval()
    tokenizer = load_auto_tokenizer(folder, model.config, split_special_tokens=False)
    # A mask stands for a word together with the space before it, which BPE would otherwise make a token of.
    tokenizer.add_tokens(transformers.AddedToken(tokenizer.mask_token, lstrip=True, special=True), special_tokens=True)
    ids = tokenizer(MASK.sub(lambda mask: tokenizer.mask_token, text), return_tensors="pt", verbose=False)["input_ids"]
    if (length := ids.shape[1]) > (limit := length_limit(model, tokenizer)):
        raise UserError(f"The text has {length:,} tokens, and the model reads {limit:,}. Shorten it.")
    if not (is_masked := ids == tokenizer.mask_token_id).any():
        raise UserError("Put [MASK], with its brackets, where a word is to be guessed.")
    probabilities = model(input_ids=ids).logits[is_masked][:, : len(tokenizer)].softmax(1)
    shares, tokens = (each.tolist() for each in probabilities.topk(min(top, len(tokenizer))))
    return [
        [{"word": tokenizer.decode([token]).strip(), "probability": share} for token, share in zip(*mask, strict=True)]
        for mask in zip(tokens, shares, strict=True)
    ]
