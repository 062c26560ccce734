"""What training a model costs, in operations and in memory, from its config alone."""

from typing import Any

import numpy as np

from bert_core.settings import TrainSettings
from training.model.encoder import ARCHITECTURES

CPU_MICRO_BATCH_TOKENS = 4096
MOST_MICRO_BATCH_TOKENS = 65536
"""Enough to keep any GPU busy."""
USABLE_MEMORY = 0.6
"""The estimate below is rough, and the allocator wastes some."""


def training_flops(config: Any, lengths: np.ndarray, mask_rate: float) -> float:
    """Forward and backward, on real tokens, with the head on the masked ones. Recomputing is not counted."""
    width, tokens = config.hidden_size, float(lengths.sum())
    weights = config.num_hidden_layers * _layer_weights(config) + mask_rate * width * (width + config.vocab_size)
    reaches = ARCHITECTURES[config.model_type].reaches(config)
    pairs = sum(
        reaches.count(reach) * float(lengths @ (lengths if reach is None else np.minimum(lengths, 2 * reach + 1)))
        for reach in set(reaches)
    )
    return float(6 * weights * tokens + 12 * width * pairs)


def fitting_tokens(config: Any, train: TrainSettings, memory: int, number_bytes: int, ranks: int) -> int:
    """How large a micro-batch a device with that many bytes of memory should take."""
    weights = config.num_hidden_layers * _layer_weights(config) + config.hidden_size * config.vocab_size
    # A weight, its gradient and two moments take 4 bytes each, and autocast keeps a short copy.
    unsharded_bytes = [16, 8, 4, 0][train.zero_stage]
    state = weights * (2 + unsharded_bytes + (16 / ranks if train.zero_stage else 0))
    layer = number_bytes * (14 * config.hidden_size + 3 * config.intermediate_size)
    kept = 4 * config.hidden_size if train.activation_checkpointing else layer
    per_token = config.num_hidden_layers * kept + layer + 12 * train.mask_rate * config.vocab_size
    return int(np.clip(USABLE_MEMORY * (memory - state) / per_token, 1024, MOST_MICRO_BATCH_TOKENS))


def _layer_weights(config: Any) -> int:
    feed_forward_matrices = 3 if config.model_type == "modernbert" else 2  # the third is its gate
    return int(config.hidden_size * (4 * config.hidden_size + feed_forward_matrices * config.intermediate_size))
