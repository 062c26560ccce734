"""The path through an encoder's layers, the same for every architecture."""

from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from training.data.batch import Batch
from training.model.architecture import Architecture, Rotation
from training.model.bert import Bert, MegatronBert
from training.model.execution import Execution
from training.model.kernels.attention import Attention
from training.model.modernbert import ModernBert

ARCHITECTURES: dict[str, Architecture] = {"bert": Bert(), "megatron-bert": MegatronBert(), "modernbert": ModernBert()}
"""By transformers' `model_type`."""


class Block(nn.Module):
    """Takes the place of one of transformers' layers, with its weights under their names. FSDP shards by these."""

    def __init__(self, layer: nn.Module, config: Any, reach: int | None, execution: Execution) -> None:
        super().__init__()
        for name, child in layer.named_children():
            self.add_module(name, child)
        self.training = layer.training
        self.architecture = ARCHITECTURES[config.model_type]
        self.heads: int = config.num_attention_heads
        self.attention_dropout = self.architecture.attention_dropout(config)
        self.reach = reach
        self.execution = execution

    def forward(self, hidden: Tensor, attention: Attention, rotation: Rotation, wanted: Tensor | None) -> Tensor:
        recomputed = partial(checkpoint, self._forward, use_reentrant=False)
        run = recomputed if self.execution.recomputes and self.training else self._forward
        output: Tensor = run(hidden, attention, rotation, wanted)
        return output

    def _forward(self, hidden: Tensor, attention: Attention, rotation: Rotation, wanted: Tensor | None) -> Tensor:
        """Attention is one kernel already, and its lengths change with every batch, so it stays uncompiled."""
        heads = self.execution.run(self.architecture.project, self, hidden, self.heads, rotation)
        dropout = self.attention_dropout if self.training else 0.0
        if wanted is None:
            context = attention(*heads, dropout, self.reach)
        else:
            context, hidden = attention.at(wanted, heads, dropout, self.reach), hidden.index_select(0, wanted)
        return self.execution.run(self.architecture.mix, self, context.flatten(1), hidden)


class Encoder:
    """Takes over `model`: its own `forward` no longer works, but it saves and loads as before."""

    def __init__(self, model: Any, execution: Execution) -> None:
        self.model = model
        self.execution = execution
        self.architecture = ARCHITECTURES[model.config.model_type]
        self.layers = self.architecture.layers(model)
        for number, reach in enumerate(self.architecture.reaches(model.config)):
            self.layers[number] = Block(self.layers[number], model.config, reach, execution)

    def __call__(self, batch: Batch, wanted: Tensor | None) -> Tensor:
        """The final states at the positions `wanted`, or at all. The last feed-forward runs on those alone."""
        architecture, attention = self.architecture, self.execution.attention(batch)
        ids = batch.input_ids, batch.position_ids, batch.segment_ids
        hidden = self.execution.run(architecture.embed, self.model, *ids)
        rotations = architecture.rotations(self.model, hidden, batch.position_ids)
        for block, rotation in zip(self.layers, rotations, strict=True):
            hidden = block(hidden, attention, rotation, wanted if block is self.layers[-1] else None)
        return architecture.finish(self.model, hidden)
