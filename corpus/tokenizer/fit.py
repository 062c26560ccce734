"""Measures how well a tokenizer fits a corpus."""

from typing import NamedTuple, Self

import numpy as np

from corpus.tokenizer.files import Vocabulary

MOST_UNKNOWN_SHARE, MOST_PIECES, MOST_PIECES_OF_MODELS_OWN = 0.01, 2.2, 1.8


class TokenizerFit(NamedTuple):
    """A tokenizer that fits its text has next to no unknown tokens, and 1.1 to 1.6 pieces a word."""

    pieces_per_word: float
    unknown_share: float

    @classmethod
    def of(cls, token_counts: np.ndarray, vocabulary: Vocabulary) -> Self:
        tokens = max(1, int(token_counts.sum()))
        unknown = 0 if vocabulary.unknown is None else int(token_counts[vocabulary.unknown])
        return cls(tokens / max(1, tokens - int(token_counts[vocabulary.continues_word].sum())), unknown / tokens)

    def warning(self, *, is_models_own: bool) -> str | None:
        """A model's own tokenizer is held to a lower limit, since a vocabulary for the language would pay."""
        most_pieces = MOST_PIECES_OF_MODELS_OWN if is_models_own else MOST_PIECES
        if self.unknown_share <= MOST_UNKNOWN_SHARE and self.pieces_per_word <= most_pieces:
            return None
        advice = "Choose another, or train a larger one"
        if is_models_own:
            advice = "--recipe new-language gives the model one that does"
        return (
            f"The tokenizer does not fit the corpus: {self.unknown_share:.1%} of the tokens are unknown, "
            f"and a word has {self.pieces_per_word:.1f} pieces. {advice}."
        )
