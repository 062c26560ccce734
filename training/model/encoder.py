"""Runs a batch of concatenated sequences through an encoder's layers, in the same way for every model family."""

from itertools import pairwise
from typing import Any, cast

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from training.data.batch import Batch
from training.model.execution import Execution
from training.model.families import ARCHITECTURES
from training.model.families.architecture import Architecture, Heads, Rotation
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

    def attend(self, heads: Heads, attention: Attention, wanted: Tensor | None = None) -> Tensor:
        """Attention is one kernel already, and its lengths change with every batch, so it is never compiled."""
        dropout = self.attention_dropout if self.training else 0.0
        if wanted is None:
            return attention(*heads, dropout, self.window).flatten(1)
        return attention.at(wanted, heads, dropout, self.window).flatten(1)

    def finish(self, heads: Heads, hidden: Tensor, attention: Attention, wanted: Tensor | None) -> Tensor:
        """Runs the layer from its attention on."""
        residual = hidden if wanted is None else hidden.index_select(0, wanted)
        context = self.attend(heads, attention, wanted)
        return self.execution.run(self.architecture.after_attention, self, context, residual)

    def _forward(self, hidden: Tensor, attention: Attention, rotation: Rotation, wanted: Tensor | None) -> Tensor:
        queried = wanted if attention.takes_wanted_queries else None
        heads = self.execution.run(self.architecture.before_attention, self, hidden, rotation, queried)
        return self.finish(heads, hidden, attention, wanted)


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
        if self.execution.joins_layers:
            return architecture.final_norm(self.model, self._joined_layers(hidden, attention, rotations, wanted))
        for block, rotation in zip(self.layers, rotations, strict=True):
            hidden = block(hidden, attention, rotation, wanted if block is self.layers[-1] else None)
        return architecture.final_norm(self.model, hidden)

    def _joined_layers(
        self, hidden: Tensor, attention: Attention, rotations: list[Rotation], wanted: Tensor | None
    ) -> Tensor:
        """Runs everything between two attentions as one function, across the border between their layers."""
        run, architecture, blocks = self.execution.run, self.architecture, cast(list[Block], list(self.layers))
        heads = run(architecture.before_attention, blocks[0], hidden, rotations[0], None)
        for (block, next_block), rotation in zip(pairwise(blocks), rotations[1:], strict=True):
            context = block.attend(heads, attention)
            hidden, heads = run(architecture.between_attentions, block, next_block, context, hidden, rotation)
        if wanted is not None and attention.takes_wanted_queries:
            heads = heads[0].index_select(0, wanted), heads[1], heads[2]
        return blocks[-1].finish(heads, hidden, attention, wanted)
