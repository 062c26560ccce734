"""The forward pass of ModernBERT, which has pre-norm layers, rotary positions and a gated feed-forward."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from training.model.families.architecture import Architecture, Heads, Rotation


class ModernBert(Architecture):
    def layers(self, model: Any) -> nn.ModuleList:
        return cast(nn.ModuleList, model.base_model.layers)

    def rotations(self, model: Any, hidden: Tensor, position_ids: Tensor) -> list[Rotation]:
        kinds = model.config.layer_types
        # Some releases of transformers take positions only as a batch of rows, so these go in as one row.
        by_kind = {kind: model.base_model.rotary_emb(hidden, position_ids[None], kind) for kind in set(kinds)}
        rotations = {}
        for kind, (cosines, sines) in by_kind.items():
            first, second = sines[0, :, None].chunk(2, dim=-1)
            rotations[kind] = cosines[0, :, None], torch.cat([-first, second], dim=-1)
        return [rotations[kind] for kind in kinds]

    def embed(self, model: Any, input_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> Tensor:
        return cast(Tensor, model.base_model.embeddings(input_ids))

    def before_attention(self, layer: Any, hidden: Tensor, rotation: Rotation, queried: Tensor | None) -> Heads:
        query, key, value = layer.attn.Wqkv(layer.attn_norm(hidden)).unflatten(1, (3, layer.heads, -1)).unbind(1)
        if queried is None:
            return _rotate(query, *rotation), _rotate(key, *rotation), value
        return _rotate(*(each.index_select(0, queried) for each in (query, *rotation))), _rotate(key, *rotation), value

    def after_attention(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = hidden + layer.attn.out_drop(layer.attn.Wo(context))
        return cast(Tensor, hidden + layer.mlp(layer.mlp_norm(hidden)))

    def final_norm(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.base_model.final_norm(hidden))

    def before_decoder(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.head(hidden))

    def class_logits(self, model: Any, pooled: Tensor) -> Tensor:
        return cast(Tensor, model.classifier(model.drop(model.head(pooled))))

    def tag_logits(self, model: Any, hidden: Tensor) -> Tensor:
        return self.class_logits(model, hidden)

    def pools_by_mean(self, config: Any) -> bool:
        return bool(config.classifier_pooling == "mean")


def _rotate(heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Turns each pair of a dimension in a head's first half and one in its second. `sines` carry their signs."""
    return torch.addcmul(heads * cosines, heads.roll(heads.shape[-1] // 2, -1), sines).to(heads.dtype)
