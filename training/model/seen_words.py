"""Word embeddings in which only the rows of a task's own tokens are trained."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding


class SeenWords(nn.Module):
    """Stands in for a model's word embeddings while it is fine-tuned.

    A task has a small part of the vocabulary. The other rows get no gradient, yet updating and averaging them would
    take a third of a small model's step, and much of a multilingual model's memory.
    """

    table: Tensor
    seen: Tensor
    slots: Tensor

    def __init__(self, words: nn.Embedding, seen: Tensor) -> None:
        super().__init__()
        table, seen = words.weight.detach(), seen.to(words.weight.device)
        slots = torch.full([len(table)], -1, device=table.device)
        slots[seen] = torch.arange(len(seen), device=table.device)
        for name, values in {"table": table, "seen": seen, "slots": slots}.items():
            self.register_buffer(name, values, persistent=False)
        self.rows = nn.Parameter(table[seen])
        self.padding_idx = words.padding_idx

    def forward(self, ids: Tensor) -> Tensor:
        slots = self.slots[ids]
        return torch.where(slots[..., None] < 0, embedding(ids, self.table), embedding(slots.clamp(min=0), self.rows))

    def merged(self) -> nn.Embedding:
        """Returns plain embeddings again, with the trained rows in their places."""
        table = self.table.index_copy(0, self.seen, self.rows.detach())
        merged: nn.Embedding = nn.Embedding.from_pretrained(table, freeze=False, padding_idx=self.padding_idx)
        return merged
