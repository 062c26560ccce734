"""What training costs in steps, tokens and floating-point operations. Importing this loads no torch.

Operations are counted for the forward and the backward pass on real tokens. Recomputed activations are not counted.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bert_core.settings import Settings
from training.model.sizes import ModelShape

SPANS, SPAN_TOKENS, PASSAGE_TOKENS = 6, (4, 12), 64
"""An embedder's sample gives this many spans, with lengths in this range, and one passage of this length."""


class RunSize(NamedTuple):
    """The size of a whole training run, over all workers and phases."""

    steps: int
    tokens: int
    masked_tokens: float = 0
    length: float = 0
    """This is the mean length of the sequence in which a token stands."""

    @classmethod
    def of(cls, settings: Settings, data: Sequence[tuple[int, int]]) -> Self:
        """Adds up the phases. For each, `data` holds the number of rows in its data and the number of tokens."""
        steps, tokens, masked_tokens, token_pairs = 0, 0, 0.0, 0.0
        for phase, (data_rows, data_tokens) in zip(settings.phases, data, strict=False):
            train = phase.train.in_steps(data_rows, data_tokens)
            if settings.trains_embedder:
                data_tokens = data_rows * (
                    min(data_tokens // data_rows, PASSAGE_TOKENS) + SPANS * sum(SPAN_TOKENS) // 2
                )
            seen = train.steps * train.batch_size * data_tokens // data_rows
            steps += train.steps
            tokens += seen
            masked_tokens += seen * train.mask_rate if train.mode == "pretrain" and not settings.trains_embedder else 0
            token_pairs += seen * data_tokens / data_rows
        return cls(steps, tokens, masked_tokens, token_pairs / tokens)

    def flops(self, shape: ModelShape) -> float:
        sequences = self.tokens / self.length if self.length else 0
        attention = sequences * _attention_flops(shape, np.array([self.length]))
        return _matrix_flops(shape, self.tokens, self.masked_tokens) + attention


def training_flops(shape: ModelShape, lengths: np.ndarray, mask_rate: float) -> float:
    """Counts the operations of one step on sequences of these lengths."""
    tokens = float(lengths.sum())
    return _matrix_flops(shape, tokens, mask_rate * tokens) + _attention_flops(shape, lengths)


def _matrix_flops(shape: ModelShape, tokens: float, masked_tokens: float) -> float:
    """Each weight costs 6 operations for each token that meets it. Only masked tokens meet the masked-LM head."""
    return 6 * (tokens * shape.layer_weights + masked_tokens * shape.width * (shape.width + shape.vocabulary))


def _attention_flops(shape: ModelShape, lengths: np.ndarray) -> float:
    token_pairs = 0.0
    for window, layers in Counter(shape.windows).items():
        attended = lengths if window is None else np.minimum(lengths, 2 * window + 1)
        token_pairs += layers * float(lengths @ attended)
    return 12 * shape.width * token_pairs
