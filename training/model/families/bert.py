"""The forward pass of the original BERT, which normalises after each half of a layer."""

from typing import Any, cast

from torch import Tensor, nn

from training.model.families.architecture import Architecture, Heads, Rotation, project


class Bert(Architecture):
    def layers(self, model: Any) -> nn.ModuleList:
        return cast(nn.ModuleList, model.base_model.encoder.layer)

    def masked_lm_head(self, model: Any) -> Any:
        return model.cls.predictions

    def freeze_unused_weights(self, model: Any) -> None:
        """Freezes the masked-LM head's second bias, which nothing reads if the embeddings are untied."""
        decoder = model.get_output_embeddings()
        if decoder is not None and (bias := self.masked_lm_head(model).bias) is not decoder.bias:
            bias.requires_grad_(False)

    def embed(self, model: Any, input_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> Tensor:
        # The module takes a batch of rows, so all sequences go in as one row.
        ids = {"input_ids": input_ids[None], "token_type_ids": segment_ids[None], "position_ids": position_ids[None]}
        return cast(Tensor, model.base_model.embeddings(**ids).squeeze(0))

    def before_attention(self, layer: Any, hidden: Tensor, rotation: Rotation, queried: Tensor | None) -> Heads:
        attention = layer.attention.self
        return project(layer, [attention.query, attention.key, attention.value], hidden, queried)

    def after_attention(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = layer.attention.output(context, hidden)
        return cast(Tensor, layer.output(layer.intermediate(hidden), hidden))

    def before_decoder(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.cls.predictions.transform(hidden))

    def next_sentence_logits(self, model: Any, first_hidden: Tensor) -> Tensor:
        return cast(Tensor, model.cls.seq_relationship(model.bert.pooler(first_hidden[:, None])))

    def class_logits(self, model: Any, pooled: Tensor) -> Tensor:
        return cast(Tensor, model.classifier(model.dropout(model.bert.pooler(pooled[:, None]))))

    def tag_logits(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.classifier(model.dropout(hidden)))
