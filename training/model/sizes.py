"""A model's sizes, and the memory that training it takes, from its config alone. Importing this loads no torch."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from bert_core.families import FAMILIES, Config, family_name
from bert_core.settings import ModelSettings, TrainSettings
from corpus.readers.files.small_files import read_json_object

CPU_MICRO_BATCH_TOKENS = 4096
FEWEST_MICRO_BATCH_TOKENS, MOST_MICRO_BATCH_TOKENS = 1024, 65536
"""The upper limit is enough to keep any GPU busy."""
LONGEST_KEPT = 1024
"""A CPU's attention keeps its weights for the backward pass. Longer sequences take torch's kernel, which does not."""
USABLE_MEMORY = 0.6
"""Micro-batches are sized for this share of the free memory: the estimates are rough, and the allocator wastes some."""


def config_of(model: ModelSettings) -> dict[str, Any]:
    """Returns the transformers config of the new model that the settings describe, apart from its vocabulary."""
    family = FAMILIES[model.architecture]
    values = {
        "model_type": model.architecture,
        "num_hidden_layers": model.layers,
        "hidden_size": model.hidden_size,
        "num_attention_heads": model.head_count,
        "intermediate_size": model.intermediate_size or int(family.feed_forward_ratio * model.hidden_size),
        "initializer_range": model.init_std or 0.02,
        "attention_probs_dropout_prob": model.attention_dropout,
        **dict.fromkeys(family.dropout_keys, model.dropout),
    }
    return {family.key(key): value for key, value in values.items()} | family.extra_config(model.local_attention)


class ModelShape(NamedTuple):
    """A model's sizes, under the same names for every family."""

    width: int
    heads: int
    feed_forward: int
    feed_forward_matrices: int
    vocabulary: int
    windows: list[int | None]
    """For each layer, this is how many tokens a token attends to on each side, or None if it attends to all."""
    attention_dropout: float

    @classmethod
    def of(cls, config: Config) -> Self:
        family = FAMILIES[family_name(config)]
        return cls(
            width=config[family.key("hidden_size")],
            heads=config[family.key("num_attention_heads")],
            feed_forward=config[family.key("intermediate_size")],
            feed_forward_matrices=family.feed_forward_matrices,
            vocabulary=config["vocab_size"],
            windows=family.attention_windows(config),
            attention_dropout=float(config.get(family.key("attention_probs_dropout_prob"), 0)),
        )

    @classmethod
    def of_folder(cls, model: Path) -> Self | None:
        """Returns None for a model of a family that we do not know, or one whose config leaves a size unsaid."""
        with suppress(KeyError):
            return cls.of(read_json_object(model / "config.json"))
        return None

    @property
    def layers(self) -> int:
        return len(self.windows)

    @property
    def layer_weights(self) -> int:
        """Counts the weights in the matrices of all layers."""
        return self.layers * self.width * (4 * self.width + self.feed_forward_matrices * self.feed_forward)

    @property
    def weights(self) -> int:
        """Counts the weights of the layers and the word embeddings, which are nearly all that a model has."""
        return self.layer_weights + self.width * self.vocabulary


def state_bytes(shape: ModelShape, train: TrainSettings, ranks: int) -> float:
    """Estimates what the weights, their gradients and the optimiser's state take on one device.

    A weight, its gradient and its two moments take 4 bytes each, and autocast keeps a 2-byte copy.
    """
    unsharded_bytes = [16, 8, 4, 0][train.zero_stage]
    return shape.weights * (2 + unsharded_bytes + (16 / ranks if train.zero_stage else 0))


def bytes_per_token(shape: ModelShape, train: TrainSettings, number_bytes: int) -> float:
    """Estimates the activations and logits that one token of a micro-batch keeps for the backward pass."""
    layer = number_bytes * (14 * shape.width + 3 * shape.feed_forward)
    kept = 4 * shape.width if train.activation_checkpointing else layer
    return shape.layers * kept + layer + 12 * train.mask_rate * shape.vocabulary


def kept_attention_bytes(shape: ModelShape, train: TrainSettings, length: int) -> float:
    """Estimates the attention weights that a CPU keeps for one token. With dropout it keeps them twice."""
    keeps_global_layers = shape.attention_dropout or length <= LONGEST_KEPT
    keys = [min(length, 3 * window) if window else length if keeps_global_layers else 0 for window in shape.windows]
    kept_keys = max(keys) if train.activation_checkpointing else sum(keys)
    return kept_keys * shape.heads * (8 if shape.attention_dropout else 4)


def fitting_tokens(shape: ModelShape, train: TrainSettings, memory: int, number_bytes: int, ranks: int) -> int:
    """Returns how many tokens a micro-batch should have on a device with `memory` bytes."""
    tokens = USABLE_MEMORY * (memory - state_bytes(shape, train, ranks)) / bytes_per_token(shape, train, number_bytes)
    return int(min(max(tokens, FEWEST_MICRO_BATCH_TOKENS), MOST_MICRO_BATCH_TOKENS))
