"""Replays a micro-batch's forward and backward pass as CUDA graphs, so that the host need not launch each kernel."""

import gc
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from bert_core.settings import Precision
from training.data.batch import FILLER_LENGTH, Batch
from training.devices.precision import autocast
from training.devices.self_checks import GRADIENT_TOLERANCE, passes, worst_error


class Graphed(nn.Module):
    """Wraps a module that maps a batch to its losses. A batch that does not fit the graphs runs in the usual way."""

    def __init__(self, head: nn.Module, precision: Precision) -> None:
        super().__init__()
        self.head = head
        self.precision: Precision = precision
        self._template: Batch | None = None
        """This has the shapes that the graphs take. Its only length is the longest that a sequence may have."""
        self._replay: Callable[..., Tensor] | None = None

    def forward(self, batch: Batch) -> Tensor:
        if self._replay and (inputs := self._inputs_of(batch)):
            return self._replay(*inputs, *_CopiedGradients.apply(*self._weights().values()))  # type: ignore[no-untyped-call]
        losses: Tensor = self.head(batch)
        return losses

    def capture(self, batches: list[Batch]) -> None:
        """Captures the graphs on the first batch, and keeps them if they give the right results on all.

        No other thread may use the device meanwhile.
        """
        self._free_graphs()
        device = torch.get_device_module(batches[0].input_ids.device)
        with device.stream(device.current_stream()):  # A capture that fails would leave its own stream in use.
            is_sound = passes("The CUDA graph", lambda: self._capture_and_compare(batches), GRADIENT_TOLERANCE)
        if not is_sound:
            self._free_graphs()

    def _free_graphs(self) -> None:
        self._replay = None
        gc.collect()  # torch keeps the graphs in a reference cycle.
        torch.cuda.empty_cache()

    def _capture_and_compare(self, batches: list[Batch]) -> float:
        first, longest = batches[0], 1 << (max(max(batch.lengths) for batch in batches) - 1).bit_length()
        most_sequences = len(first.first_positions) + len(first.input_ids) // FILLER_LENGTH + 1
        self._template = replace(first, lengths=[longest], boundaries=first.boundaries.new_zeros(most_sequences + 1))
        inputs = [own for batch in batches if (own := self._inputs_of(batch))]
        # These share the weights' memory but not their hooks, by which DDP would tie the capture to another stream.
        weights = [nn.Parameter(weight.detach()) for weight in self._weights().values()]

        self.head.eval()
        with torch.no_grad(), autocast(self.precision, weights[0].device):
            actual, expected = [self._losses(*inputs[0], *weights)], [self.head(batches[0])]
        self.head.train()
        expected += _results(self._losses, inputs, weights)
        sample = (*(tensor.clone() for tensor in inputs[0]), *weights)
        replay: Any = torch.cuda.make_graphed_callables(self._losses, sample, allow_unused_input=True)
        self._replay = replay
        return worst_error(actual + _results(replay, inputs, weights), expected)

    def _weights(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.head.named_parameters() if weight.requires_grad}

    def _inputs_of(self, batch: Batch) -> list[Tensor] | None:
        """Returns the batch's tensors, with empty sequences added up to the graphs' number, or None if it is unfit."""
        assert self._template
        spare = len(self._template.boundaries) - len(batch.boundaries)
        if spare < 0 or max(batch.lengths) > self._template.lengths[0]:
            return None
        boundaries = torch.cat([batch.boundaries, batch.boundaries[-1:].expand(spare)])
        tensors = list(replace(batch, boundaries=boundaries).tensors().values())
        shapes = [tensor.shape for tensor in self._template.tensors().values()]
        return tensors if [tensor.shape for tensor in tensors] == shapes else None

    def _losses(self, *tensors: Tensor) -> Tensor:
        """Computes the losses from nothing but tensors: those of a batch, and then the weights."""
        assert self._template
        fields = self._template.tensors()
        batch = replace(self._template, **dict(zip(fields, tensors, strict=False)))  # type: ignore[arg-type]
        weights = dict(zip(self._weights(), tensors[len(fields) :], strict=True))
        with autocast(self.precision, tensors[0].device, caches_weights=False):
            losses: Tensor = functional_call(self.head, weights, (batch,))
        return losses


class _CopiedGradients(torch.autograd.Function):
    """Copies the gradients out of the graph's memory. Autograd would keep them there, for a replay to overwrite."""

    @staticmethod
    def forward(context: Any, *weights: Tensor) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)
        return tuple(weight.view_as(weight) for weight in weights)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        copies = iter(torch._foreach_mul([each for each in gradients if each is not None], 1))
        return tuple(None if each is None else next(copies) for each in gradients)


def _results(losses_of: Callable[..., Tensor], inputs: list[list[Tensor]], weights: list[nn.Parameter]) -> list[Tensor]:
    """Returns each batch's losses and the gradients of the matrices. The seed fixes what dropout drops."""
    results, matrices = [], [weight for weight in weights if weight.ndim > 1]
    for own in inputs:
        torch.manual_seed(0)
        losses = losses_of(*own, *weights)
        gradients = torch.autograd.grad(losses.sum(), matrices, materialize_grads=True)
        results += [each.detach().to("cpu", copy=True) for each in (losses, *gradients)]
    return results
