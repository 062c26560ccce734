"""The pieces of a forward pass that each model family defines. `Encoder` calls them in order."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn

Heads = tuple[Tensor, Tensor, Tensor]
"""These are the queries, keys and values, each of the shape (tokens, heads, head size)."""
Rotation = tuple[Tensor, ...]
"""These are the cosines and sines of rotary positions. The tuple is empty for a family with position embeddings."""


class Architecture(ABC):
    """Runs transformers' modules on concatenated sequences. It holds no state, so each method compiles alone."""

    @abstractmethod
    def layers(self, model: Any) -> nn.ModuleList: ...

    def freeze_unused_weights(self, model: Any) -> None:
        """Freezes the weights that no loss reaches, because DDP would wait for their gradients."""
        return

    def rotations(self, model: Any, hidden: Tensor, position_ids: Tensor) -> list[Rotation]:
        """Returns the rotation of each layer."""
        return [()] * len(self.layers(model))

    @abstractmethod
    def embed(self, model: Any, input_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> Tensor:
        """Returns the first layer's input. `position_ids` count from 0 in each sequence."""

    @abstractmethod
    def before_attention(self, layer: Any, hidden: Tensor, heads: int, rotation: Rotation) -> Heads:
        """Runs a layer up to its attention."""

    @abstractmethod
    def after_attention(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        """Runs the rest of a layer. `context` is the attention's output, and `hidden` is the layer's input."""

    def final_norm(self, model: Any, hidden: Tensor) -> Tensor:
        return hidden

    @abstractmethod
    def before_decoder(self, model: Any, hidden: Tensor) -> Tensor:
        """Runs the masked-LM head up to its projection onto the vocabulary."""

    def next_sentence_logits(self, model: Any, first_hidden: Tensor) -> Tensor:
        """Runs the next-sentence head on each sequence's first state. A family without one is never given pairs."""
        raise TypeError(f"{type(self).__name__} has no next-sentence head")

    @abstractmethod
    def class_logits(self, model: Any, pooled: Tensor) -> Tensor:
        """Runs a sequence classifier's head on one state for each sequence."""

    @abstractmethod
    def tag_logits(self, model: Any, hidden: Tensor) -> Tensor:
        """Runs a token classifier's head."""

    def pools_by_mean(self, config: Any) -> bool:
        """Tells whether a sequence classifier reads the mean of a sequence's states, instead of its first state."""
        return False
