"""Runs fp32 linear layers on oneDNN. By default, torch sends every fp32 product on x86 to MKL."""

from typing import Any

import torch
from torch import Tensor, nn


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Computes `inputs @ weight.T + bias`, with no gradient. It reads a transposed `weight` without copying it."""
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


def onednn_weight_gradients(grad_outputs: Tensor, inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the gradients of a linear layer's weight and bias. `grad_outputs` and `inputs` are matrices."""
    grad_weight, grad_bias = torch.ops.aten.mkldnn_linear_backward_weights(
        grad_outputs.to_mkldnn(), inputs.to_mkldnn(), weight, True
    )
    return grad_weight, grad_bias


def onednn_product(left: Tensor, right: Tensor) -> Tensor:
    """Computes `left @ right`, with no gradient. Either may be a transposed view."""
    if left.is_contiguous():
        return onednn_linear(left, right.T)
    return onednn_weight_gradients(left.T, right, left.new_empty(len(left), right.shape[1]))[0]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        grad_weight, grad_bias = onednn_weight_gradients(grad_outputs, inputs, weight)
        return onednn_linear(grad_outputs, weight.T), grad_weight, grad_bias if context.needs_input_grad[2] else None


class OneDnnLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():  # oneDNN takes no empty matrix.
            return super().forward(inputs)
        outputs: Tensor = _Product.apply(inputs.reshape(-1, self.in_features), self.weight, self.bias)  # type: ignore[no-untyped-call]
        return outputs.view(*inputs.shape[:-1], -1)


def use_onednn(model: nn.Module) -> None:
    """Changes each linear layer's class in place, so that its weights keep their names and their ties."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear
