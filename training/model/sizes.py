"""A model's sizes and the memory that training it takes, from its config alone. Importing this loads no torch."""

from typing import Any

from bert_core.settings import ModelSettings, TrainSettings

CPU_MICRO_BATCH_TOKENS = 4096
FEWEST_MICRO_BATCH_TOKENS, MOST_MICRO_BATCH_TOKENS = 1024, 65536
"""The most is enough to keep any GPU busy."""
USABLE_MEMORY = 0.6
"""The estimates below are rough, and the allocator wastes some."""


def config_of(model: ModelSettings) -> dict[str, Any]:
    sizes = {
        "model_type": model.architecture,
        "num_hidden_layers": model.layers,
        "hidden_size": model.hidden_size,
        "num_attention_heads": model.head_count,
        "initializer_range": model.init_std or 0.02,
    }
    if model.architecture != "modernbert":
        return sizes | {
            "intermediate_size": model.intermediate_size or 4 * model.hidden_size,
            "hidden_dropout_prob": model.dropout,
            "attention_probs_dropout_prob": model.attention_dropout,
        }
    return sizes | {
        "intermediate_size": model.intermediate_size or 3 * model.hidden_size // 2,
        "local_attention": model.local_attention or 128,
        "embedding_dropout": model.dropout,
        "mlp_dropout": model.dropout,
        "attention_dropout": model.attention_dropout,
        "classifier_pooling": "mean",  # without pairs, nothing trains the state of [CLS] to sum up its sequence
    }


def layer_weights(config: Any) -> int:
    feed_forward_matrices = 3 if config.model_type == "modernbert" else 2  # the third is its gate
    return int(config.hidden_size * (4 * config.hidden_size + feed_forward_matrices * config.intermediate_size))


def weights_of(config: Any) -> int:
    return int(config.num_hidden_layers * layer_weights(config) + config.hidden_size * config.vocab_size)


def weights_at_work(config: Any, mask_rate: float) -> float:
    """For an average token: the head runs on the masked ones only."""
    width = config.hidden_size
    return float(config.num_hidden_layers * layer_weights(config) + mask_rate * width * (width + config.vocab_size))


def state_bytes(config: Any, train: TrainSettings, ranks: int) -> float:
    """On one device. A weight, its gradient and two moments take 4 bytes each, and autocast keeps a short copy."""
    unsharded_bytes = [16, 8, 4, 0][train.zero_stage]
    return weights_of(config) * (2 + unsharded_bytes + (16 / ranks if train.zero_stage else 0))


def bytes_per_token(config: Any, train: TrainSettings, number_bytes: int) -> float:
    layer = number_bytes * (14 * config.hidden_size + 3 * config.intermediate_size)
    kept = 4 * config.hidden_size if train.activation_checkpointing else layer
    return float(config.num_hidden_layers * kept + layer + 12 * train.mask_rate * config.vocab_size)


def fitting_tokens(config: Any, train: TrainSettings, memory: int, number_bytes: int, ranks: int) -> int:
    """How large a micro-batch a device with that many bytes of memory should take."""
    tokens = USABLE_MEMORY * (memory - state_bytes(config, train, ranks)) / bytes_per_token(config, train, number_bytes)
    return int(min(max(tokens, FEWEST_MICRO_BATCH_TOKENS), MOST_MICRO_BATCH_TOKENS))
