"""The module that gives each sequence of a batch one vector, in training and in use."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import normalize

from bert_core.errors import UserError
from corpus.readers.files.small_files import read_json_object
from training.data.batch import Batch
from training.model.encoder import Encoder, runs_unpadded
from training.model.execution import Execution
from training.model.pooling import Pooling
from training.objectives.heads import padded_inputs


def _weighted_mean(states: Tensor) -> Tensor:
    weights = torch.arange(1, len(states) + 1).to(states)
    return weights @ states / weights.sum()


POOLS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.amax(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda states: states[-1],
}


class Pooler(nn.Module):
    """Turns each sequence's final states into its vector. Dense layers that a model came with are not trained."""

    def __init__(self, pooling: Pooling) -> None:
        super().__init__()
        self.pooling = pooling
        self.dense = nn.Sequential(*map(_dense_layer, pooling.dense_layers)).requires_grad_(False)

    def forward(self, sequences: list[Tensor]) -> Tensor:
        pooled = [torch.stack([POOLS[mode](states) for states in sequences]) for mode in self.pooling.modes]
        vectors: Tensor = self.dense(torch.cat(pooled, dim=1)).float()
        return normalize(vectors) if self.pooling.normalizes else vectors


class Embedder(nn.Module):
    """Wraps an encoder with no head. One of a family that we do not know runs in transformers' own code, padded."""

    def __init__(self, model: Any, execution: Execution, pooling: Pooling) -> None:
        super().__init__()
        self.model = model
        self.encoder = Encoder(model, execution) if runs_unpadded(model.config) else None
        self.pooler = Pooler(pooling)
        if for_classifiers := getattr(model, "pooler", None):  # No loss reaches it, and DDP would wait for it.
            for_classifiers.requires_grad_(False)
        self.train(model.training)

    def forward(self, batch: Batch) -> Tensor:
        if self.encoder:
            shaped = self.encoder.execution.shaped(batch)
            sequences = list(self.encoder(shaped, None).float().split(shaped.lengths))[: len(batch.lengths)]
        else:
            rows = self.model(**padded_inputs(batch, self.model.config)).last_hidden_state.float()
            sequences = [row[:length] for row, length in zip(rows, batch.lengths, strict=True)]
        vectors: Tensor = self.pooler(sequences)
        return vectors


def _dense_layer(folder: Path) -> nn.Module:
    config = read_json_object(folder / "config.json")
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if activation not in ("Tanh", "Identity", "ReLU", "GELU"):
        raise UserError(f"The dense layer in {folder} has the activation {activation}, which is not supported.")
    layer = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    safe = folder / "model.safetensors"
    weights = load_file(safe) if safe.exists() else torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True)
    layer.load_state_dict({name.removeprefix("linear."): values for name, values in weights.items()})
    return nn.Sequential(layer, getattr(nn, activation)())
