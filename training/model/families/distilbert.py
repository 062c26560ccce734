"""The forward pass of DistilBERT, which has BERT's layers under other names, and neither segments nor a pooler."""

from typing import Any, cast

from torch import Tensor, nn

from training.model.families.architecture import Architecture, Heads, Rotation, project


class DistilBert(Architecture):
    def layers(self, model: Any) -> nn.ModuleList:
        return cast(nn.ModuleList, model.base_model.transformer.layer)

    def embed(self, model: Any, input_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> Tensor:
        return cast(Tensor, model.base_model.embeddings(input_ids[None], position_ids=position_ids[None]).squeeze(0))

    def before_attention(self, layer: Any, hidden: Tensor, rotation: Rotation, queried: Tensor | None) -> Heads:
        attention = layer.attention
        return project(layer, [attention.q_lin, attention.k_lin, attention.v_lin], hidden, queried)

    def after_attention(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = layer.sa_layer_norm(layer.attention.out_lin(context) + hidden)
        return cast(Tensor, layer.output_layer_norm(layer.ffn.ff_chunk(hidden) + hidden))

    def before_decoder(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.vocab_layer_norm(model.activation(model.vocab_transform(hidden))))

    def class_logits(self, model: Any, pooled: Tensor) -> Tensor:
        return cast(Tensor, model.classifier(model.dropout(model.pre_classifier(pooled).relu())))

    def tag_logits(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.classifier(model.dropout(hidden)))
