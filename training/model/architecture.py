"""What sets one kind of encoder apart. The methods take tensors and modules only, so that each compiles alone."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn

Heads = tuple[Tensor, Tensor, Tensor]
"""Queries, keys and values, each (tokens, heads, head size)."""
Rotation = tuple[Tensor, ...]


class Architecture(ABC):
    @abstractmethod
    def layers(self, model: Any) -> nn.ModuleList: ...

    @abstractmethod
    def attention_dropout(self, config: Any) -> float: ...

    def reaches(self, config: Any) -> list[int | None]:
        """For each layer, how many tokens a token sees to each side. None for all."""
        return [None] * int(config.num_hidden_layers)

    def rotations(self, model: Any, hidden: Tensor, position_ids: Tensor) -> list[Rotation]:
        return [()] * len(self.layers(model))

    @abstractmethod
    def embed(self, model: Any, input_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> Tensor: ...

    @abstractmethod
    def project(self, layer: Any, hidden: Tensor, heads: int, rotation: Rotation) -> Heads:
        """A layer up to its attention."""

    @abstractmethod
    def mix(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        """A layer from its attention on."""

    def finish(self, model: Any, hidden: Tensor) -> Tensor:
        return hidden

    @abstractmethod
    def before_decoder(self, model: Any, hidden: Tensor) -> Tensor: ...

    @abstractmethod
    def class_logits(self, model: Any, pooled: Tensor) -> Tensor: ...

    @abstractmethod
    def tag_logits(self, model: Any, hidden: Tensor) -> Tensor: ...

    def pools_by_mean(self, config: Any) -> bool:
        return False
