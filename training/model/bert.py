"""Classic BERT."""

from typing import Any

from torch import Tensor

from training.batch import Batch
from training.model.attention import attend


def encode(model: Any, batch: Batch, wanted: Tensor) -> Tensor:
    """The final states at the positions `wanted`. The last layer's feed-forward runs on those alone."""
    embeddings = model.bert.embeddings
    summed = (
        embeddings.word_embeddings(batch.input_ids)
        + embeddings.token_type_embeddings(batch.segment_ids)
        + embeddings.position_embeddings(batch.position_ids)
    )
    hidden: Tensor = embeddings.dropout(embeddings.LayerNorm(summed))
    layers = model.bert.encoder.layer
    for layer in layers:
        context = _self_attention(layer.attention.self, hidden, batch)
        if layer is layers[-1]:
            context, hidden = context[wanted], hidden[wanted]
        hidden = layer.attention.output(context, hidden)
        hidden = layer.output(layer.intermediate(hidden), hidden)
    return hidden


def word_logits(model: Any, hidden: Tensor) -> Tensor:
    logits: Tensor = model.cls.predictions(hidden)
    return logits


def next_sentence_logits(model: Any, first_hidden: Tensor) -> Tensor:
    logits: Tensor = model.cls.seq_relationship(model.bert.pooler(first_hidden[:, None]))
    return logits


def class_logits(model: Any, batch: Batch) -> Tensor:
    pooled = model.bert.pooler(encode(model, batch, batch.first_positions)[:, None])
    logits: Tensor = model.classifier(model.dropout(pooled))
    return logits


def _self_attention(attention: Any, hidden: Tensor, batch: Batch) -> Tensor:
    query, key, value = (
        projection(hidden).unflatten(1, (attention.num_attention_heads, -1))
        for projection in (attention.query, attention.key, attention.value)
    )
    return attend(query, key, value, batch, attention.dropout.p if attention.training else 0.0)
