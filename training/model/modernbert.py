"""ModernBERT: pre-norm, rotary positions, a gated feed-forward, and local attention in most layers."""

from typing import Any

import torch
from torch import Tensor

from training.batch import Batch
from training.model.attention import attend


def encode(model: Any, batch: Batch, wanted: Tensor) -> Tensor:
    """The final states at the positions `wanted`. The last layer's feed-forward runs on those alone."""
    encoder, config = model.model, model.config
    hidden = encoder.embeddings(batch.input_ids)
    rotations = {kind: encoder.rotary_emb(hidden, batch.position_ids, kind) for kind in set(config.layer_types)}
    for layer, kind in zip(encoder.layers, config.layer_types, strict=True):
        projected = layer.attn.Wqkv(layer.attn_norm(hidden))
        query, key, value = projected.unflatten(1, (3, config.num_attention_heads, -1)).unbind(1)
        context = attend(
            _rotate(query, *rotations[kind]),
            _rotate(key, *rotations[kind]),
            value,
            batch,
            dropout=config.attention_dropout if layer.training else 0.0,
            reach=config.local_attention // 2 if kind == "sliding_attention" else None,
        )
        if layer is encoder.layers[-1]:
            context, hidden = context[wanted], hidden[wanted]
        hidden = hidden + layer.attn.out_drop(layer.attn.Wo(context))
        hidden = hidden + layer.mlp(layer.mlp_norm(hidden))
    final: Tensor = encoder.final_norm(hidden)
    return final


def word_logits(model: Any, hidden: Tensor) -> Tensor:
    logits: Tensor = model.decoder(model.head(hidden))
    return logits


def class_logits(model: Any, batch: Batch) -> Tensor:
    if model.config.classifier_pooling == "cls":
        pooled = encode(model, batch, batch.first_positions)
    else:
        hidden = encode(model, batch, torch.arange(len(batch.input_ids), device=batch.input_ids.device))
        pooled = torch.stack([sequence.mean(0) for sequence in hidden.split(batch.lengths)])
    logits: Tensor = model.classifier(model.drop(model.head(pooled)))
    return logits


def _rotate(heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return (heads * cosines[:, None] + torch.cat([-second, first], dim=-1) * sines[:, None]).to(heads.dtype)
