"""Classic BERT, and Megatron's, which normalises before each half of a layer and so trains at any depth."""

from typing import Any, cast

from torch import Tensor, nn

from training.model.architecture import Architecture, Heads, Rotation


class Bert(Architecture):
    def layers(self, model: Any) -> nn.ModuleList:
        return cast(nn.ModuleList, model.bert.encoder.layer)

    def attention_dropout(self, config: Any) -> float:
        return float(config.attention_probs_dropout_prob)

    def embed(self, model: Any, input_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> Tensor:
        embeddings = model.bert.embeddings
        summed = _summed(embeddings, input_ids, position_ids, segment_ids)
        return cast(Tensor, embeddings.dropout(embeddings.LayerNorm(summed)))

    def project(self, layer: Any, hidden: Tensor, heads: int, rotation: Rotation) -> Heads:
        attention = layer.attention.self
        query, key, value = (
            projection(hidden).unflatten(1, (heads, -1))
            for projection in (attention.query, attention.key, attention.value)
        )
        return query, key, value

    def mix(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = layer.attention.output(context, hidden)
        return cast(Tensor, layer.output(layer.intermediate(hidden), hidden))

    def before_decoder(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.cls.predictions.transform(hidden))

    def class_logits(self, model: Any, pooled: Tensor) -> Tensor:
        return cast(Tensor, model.classifier(model.dropout(model.bert.pooler(pooled[:, None]))))

    def tag_logits(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.classifier(model.dropout(hidden)))


class MegatronBert(Bert):
    def embed(self, model: Any, input_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> Tensor:
        embeddings = model.bert.embeddings
        return cast(Tensor, embeddings.dropout(_summed(embeddings, input_ids, position_ids, segment_ids)))

    def project(self, layer: Any, hidden: Tensor, heads: int, rotation: Rotation) -> Heads:
        return super().project(layer, layer.attention.ln(hidden), heads, rotation)

    def mix(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = layer.attention.output(context, hidden)
        return cast(Tensor, layer.output(layer.intermediate(layer.ln(hidden)), hidden))

    def finish(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.bert.encoder.ln(hidden))


def next_sentence_logits(model: Any, first_hidden: Tensor) -> Tensor:
    return cast(Tensor, model.cls.seq_relationship(model.bert.pooler(first_hidden[:, None])))


def _summed(embeddings: Any, input_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> Tensor:
    words = embeddings.word_embeddings(input_ids) + embeddings.token_type_embeddings(segment_ids)
    return cast(Tensor, words + embeddings.position_embeddings(position_ids))
