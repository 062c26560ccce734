"""Takes steps with in-batch negatives, whose loss is no sum over micro-batches.

All vectors of the global batch are computed first, and the loss's gradient is taken with respect to them. Each
micro-batch is then run again to carry its part of that gradient into the weights (gradient caching, by Gao and others,
2021). So the step is the same for any number of workers and any size of micro-batch. The model must have no dropout.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from training.data.batch import IGNORED, Batch, Step
from training.devices.precision import autocast
from training.engine.replicas import gradient_sync
from training.engine.step_runner import StepRunner

SCALE = 20
"""Cosines are multiplied by this before the softmax, which is a temperature of 0.05."""


class ContrastiveRunner(StepRunner):
    def accumulate(self, step: Step) -> Tensor:
        """The last micro-batch keeps its activations, so it is run only once."""
        *earlier, last = step.micro_batches
        with torch.no_grad():
            vectors = [self._embed(self.model, batch) for batch in earlier]
        self.scaler.start_from(step.targets.to(self.ranks.device), self.ranks.size)
        with gradient_sync(self.replica, self.zero_stage, is_last=not earlier):
            kept = self._embed(self.replica, last)
            everyones = self._gathered(step, [*vectors, kept.detach()]).requires_grad_()
            loss = cross_entropy(*_logits_and_labels(everyones, step))
            # The ranks' gradients are averaged, and we want their sum.
            (gradients,) = torch.autograd.grad(self.scaler.scale(loss * self.ranks.size), everyones)
            kept.backward(_rows_for(last, gradients))
        for number, batch in enumerate(earlier, 1):
            with gradient_sync(self.replica, self.zero_stage, is_last=number == len(earlier)):
                self._embed(self.replica, batch).backward(_rows_for(batch, gradients))
        return loss.detach()[None] / self.ranks.size

    @torch.no_grad()
    def measure_queries(self, step: Step) -> tuple[Tensor, Tensor]:
        """Returns each query's loss, and whether its own passage comes first. Every rank must call this."""
        self.model.eval()
        vectors = self._gathered(step, [self._embed(self.model, batch) for batch in step.micro_batches])
        logits, labels = _logits_and_labels(vectors, step)
        return cross_entropy(logits, labels, reduction="none"), logits.argmax(1) == labels

    def _embed(self, model: nn.Module, batch: Batch) -> Tensor:
        with autocast(self.precision, self.ranks.device):
            vectors: Tensor = model(batch.to(self.ranks.device))
        return vectors

    def _gathered(self, step: Step, vectors: list[Tensor]) -> Tensor:
        """Returns the vectors of all ranks, each in its place in the global batch."""
        own, places = (
            torch.cat(vectors),
            torch.cat([_places(batch) for batch in step.micro_batches]).to(self.ranks.device),
        )
        table = own.new_zeros(len(step.lengths), own.shape[1])
        return self.ranks.sum(table.index_add_(0, places.clamp(min=0), own * (places != IGNORED)[:, None]))


def _logits_and_labels(vectors: Tensor, step: Step) -> tuple[Tensor, Tensor]:
    assert step.matches
    labels, are_rivals = (each.to(vectors.device, non_blocking=True) for each in step.matches)
    queries, passages = normalize(vectors).split(list(are_rivals.shape))
    return (SCALE * queries @ passages.T).masked_fill(~are_rivals, -torch.inf), labels


def _rows_for(batch: Batch, gradients: Tensor) -> Tensor:
    """A rank with too few sequences runs one that has no place, and gets no gradient for it."""
    places = _places(batch).to(gradients.device)
    return gradients[places.clamp(min=0)] * (places != IGNORED)[:, None]


def _places(batch: Batch) -> Tensor:
    assert batch.sequence_labels is not None
    return batch.sequence_labels
