"""Runs a batch of concatenated sequences through an encoder's layers, in the same way for every model family."""

from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from training.data.batch import Batch
from training.model.execution import Execution
from training.model.families import ARCHITECTURES
from training.model.families.architecture import Architecture, Rotation
from training.model.kernels.attention import Attention
from training.model.sizes import ModelShape


def runs_unpadded(config: Any) -> bool:
    """Tells whether `Encoder` takes a model with this config. Any other runs in transformers' code, with padding."""
    return config.model_type in ARCHITECTURES


class Block(nn.Module):
    """Replaces one of transformers' layers, and keeps its weights under their names. FSDP shards a model by blocks."""

    def __init__(
        self, layer: nn.Module, architecture: Architecture, shape: ModelShape, window: int | None, execution: Execution
    ) -> None:
        super().__init__()
        for name, child in layer.named_children():
            self.add_module(name, child)
        self.training = layer.training
        self.architecture = architecture
        self.heads = shape.heads
        self.attention_dropout = shape.attention_dropout
        self.window = window
        self.execution = execution

    def forward(self, hidden: Tensor, attention: Attention, rotation: Rotation, wanted: Tensor | None) -> Tensor:
        if not (self.execution.recomputes and self.training):
            return self._forward(hidden, attention, rotation, wanted)
        output: Tensor = checkpoint(self._forward, hidden, attention, rotation, wanted, use_reentrant=False)
        return output

    def _forward(self, hidden: Tensor, attention: Attention, rotation: Rotation, wanted: Tensor | None) -> Tensor:
        # Attention is one kernel already, and its lengths change with every batch, so it stays uncompiled.
        heads = self.execution.run(self.architecture.before_attention, self, hidden, self.heads, rotation)
        dropout = self.attention_dropout if self.training else 0.0
        if wanted is None:
            context = attention(*heads, dropout, self.window)
        else:
            context, hidden = attention.at(wanted, heads, dropout, self.window), hidden.index_select(0, wanted)
        return self.execution.run(self.architecture.after_attention, self, context.flatten(1), hidden)


class Encoder:
    """Replaces the layers of a transformers model in place. The model still saves and loads, but cannot be called."""

    def __init__(self, model: Any, execution: Execution) -> None:
        self.model = model
        self.execution = execution
        self.architecture = ARCHITECTURES[model.config.model_type]
        self.architecture.freeze_unused_weights(model)
        self.layers = self.architecture.layers(model)
        shape = ModelShape.of(model.config.to_dict())
        for number, window in enumerate(shape.windows):
            self.layers[number] = Block(self.layers[number], self.architecture, shape, window, execution)

    def __call__(self, batch: Batch, wanted: Tensor | None) -> Tensor:
        """Returns the final states at the positions `wanted` (None means all). The last layer skips the others."""
        architecture, attention = self.architecture, self.execution.attention(batch)
        ids = batch.input_ids, batch.position_ids, batch.segment_ids
        hidden = self.execution.run(architecture.embed, self.model, *ids)
        rotations = architecture.rotations(self.model, hidden, batch.position_ids)
        for block, rotation in zip(self.layers, rotations, strict=True):
            hidden = block(hidden, attention, rotation, wanted if block is self.layers[-1] else None)
        return architecture.final_norm(self.model, hidden)
