"""The pieces of a forward pass that each model family defines. `Encoder` calls them in order."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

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
    def before_attention(self, layer: Any, hidden: Tensor, rotation: Rotation, queried: Tensor | None) -> Heads:
        """Runs a layer up to its attention. Only the tokens `queried` get a query, or all if that is None."""

    @abstractmethod
    def after_attention(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        """Runs the rest of a layer. `context` is the attention's output, and `hidden` is the layer's input."""

    def between_attentions(
        self, layer: Any, next_layer: Any, context: Tensor, hidden: Tensor, next_rotation: Rotation
    ) -> tuple[Tensor, Heads]:
        """Runs the end of one layer and the start of the next, so that the compiler can fuse them."""
        hidden = self.after_attention(layer, context, hidden)
        return hidden, self.before_attention(next_layer, hidden, next_rotation, None)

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


def project(layer: Any, projections: list[nn.Linear], hidden: Tensor, queried: Tensor | None) -> Heads:
    """Makes the queries, keys and values in a layer that has a linear module for each."""
    if hidden.is_cpu and torch.is_autocast_enabled("cpu"):
        hidden = hidden.to(torch.get_autocast_dtype("cpu"))  # Otherwise each module would convert it anew.
    if layer.execution.fuses_projections and queried is None:
        weights, biases = zip(*((each.weight, each.bias) for each in projections), strict=True)
        outputs = list(linear(hidden, torch.cat(weights), torch.cat(biases)).chunk(3, dim=1))
    else:
        inputs = [hidden if queried is None else hidden.index_select(0, queried), hidden, hidden]
        outputs = [projection(own) for projection, own in zip(projections, inputs, strict=True)]
    query, key, value = (output.unflatten(1, (layer.heads, -1)) for output in outputs)
    return query, key, value
