"""The forward pass of Megatron-BERT, which normalises before each half of a layer and so trains at any depth."""

from typing import Any, cast

from torch import Tensor

from training.model.families.architecture import Heads, Rotation
from training.model.families.bert import Bert


class MegatronBert(Bert):
    def before_attention(self, layer: Any, hidden: Tensor, rotation: Rotation, queried: Tensor | None) -> Heads:
        return super().before_attention(layer, layer.attention.ln(hidden), rotation, queried)

    def after_attention(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = layer.attention.output(context, hidden)
        return cast(Tensor, layer.output(layer.intermediate(layer.ln(hidden)), hidden))

    def final_norm(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.base_model.encoder.ln(hidden))
