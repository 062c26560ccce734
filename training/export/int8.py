"""Quantizes a model to int8, in a way that survives the few huge activations that every encoder has.

With one scale for all of a layer's input, a single outlier would leave the rest only a few levels. Before the model is
traced, each linear layer is therefore rewritten to even out its input, and to give each token a scale of its own. That
also keeps a row's outputs from depending on the other rows of its batch.
"""

from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

CALIBRATION_TEXTS = [
    "It was late, and the last train to Lyon had left at 11:40.",
    "Why does the battery drain so quickly?",
    "Researchers measured the protein in 212 samples (see Table 2). No effect was found.",
    "Thank you, that was a great help!",
    "The court ruled on Friday that the company must repay its customers; an appeal is expected.",
]
"""Which channels have outliers depends on the model and hardly on the text, so these few show them."""
HIGHEST_INPUT, HIGHEST_WEIGHT = 255, 64
"""Inputs are rounded to whole numbers from 0 to 255, and weights to whole numbers from -64 to 64.

Weights use only half of a byte's range because x86 processors without int8 units (VNNI) add two products in 16 bits.
Larger weights would overflow that sum and give wrong answers.
"""


class Int8Linear(nn.Module):
    """Moves part of each channel's size into the weights, as SmoothQuant does, and rounds them to whole numbers.

    Its input is scaled to fit into a byte, but is rounded only in the graph that `quantize` leaves.
    """

    def __init__(self, layer: nn.Linear, shrinking: nn.Parameter, examples: Tensor) -> None:
        """`examples` has a typical input for the layer in each line."""
        super().__init__()
        weight, examples = (layer.weight / shrinking).T, examples * shrinking
        self.shrinking = shrinking
        self.scales = nn.Parameter(weight.abs().amax(0).clamp(min=1e-12) / HIGHEST_WEIGHT)
        self.weight = nn.Parameter((weight / self.scales).round().contiguous())
        lost_by_rounding = examples.mean(0) @ (weight - self.weight * self.scales)
        self.bias = None if layer.bias is None else nn.Parameter(layer.bias + lost_by_rounding)
        lowest, highest = examples.aminmax(dim=1)
        share_below_zero = (lowest / (lowest - highest)).nan_to_num(0.5).median().clamp(0.1, 0.9)
        self.zero_point = round(HIGHEST_INPUT * float(share_below_zero))

    def forward(self, inputs: Tensor) -> Tensor:
        tokens = (inputs * self.shrinking).flatten(0, -2)
        above, below = tokens.amax(1) / (HIGHEST_INPUT - self.zero_point), tokens.amin(1) / -self.zero_point
        steps = (torch.maximum(above, below) + 1e-12)[:, None]
        outputs = ((tokens / steps) @ self.weight * steps * self.scales).view(*inputs.shape[:-1], len(self.scales))
        return outputs if self.bias is None else outputs + self.bias


class Int8Embedding(nn.Module):
    """Gives each word a scale of its own."""

    def __init__(self, words: nn.Embedding) -> None:
        super().__init__()
        self.scales = nn.Parameter(words.weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127)
        self.table = nn.Buffer((words.weight / self.scales).round().to(torch.int8))

    def forward(self, ids: Tensor) -> Tensor:
        return embedding(ids, self.table).float() * embedding(ids, self.scales)


@torch.no_grad()
def prepare_for_int8(model: Any, tokenizer: Any) -> None:
    """Changes the model in place. Apart from the rounding of its weights, it computes what it did before."""
    encoder = model.base_model
    names = {module: name for name, module in encoder.named_modules() if type(module) is nn.Linear}
    inputs: dict[nn.Linear, list[Tensor]] = defaultdict(list)
    with ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_pre_hook(lambda layer, given: inputs[layer].append(given[0])))
        for text in CALIBRATION_TEXTS:
            model(tokenizer(text, truncation=True, return_tensors="pt")["input_ids"])
    # Queries, keys and values are made from one input. With the same scales, it is evened out only once.
    readers: dict[int, list[nn.Linear]] = defaultdict(list)
    for layer, own in inputs.items():
        if own[0].ndim == 3:  # A pooler reads one state of a row, which is too little work to be worth any error.
            readers[id(own[0])].append(layer)
    for layers in readers.values():
        examples = torch.cat(inputs[layers[0]], dim=1)[0]
        largest_inputs = examples.abs().amax(0).clamp(min=1e-3)
        largest_weights = torch.cat([layer.weight for layer in layers]).abs().amax(0).clamp(min=1e-5)
        shrinking = nn.Parameter((largest_weights / largest_inputs).sqrt())
        for layer in layers:
            encoder.set_submodule(names[layer], Int8Linear(layer, shrinking, examples))
    if type(words := model.get_input_embeddings()) is nn.Embedding:
        model.set_input_embeddings(Int8Embedding(words))


def quantize(model: Any, traced: nn.Module) -> None:
    """Changes the ONNX model in place, so that each `Int8Linear` multiplies bytes. The head stays in fp32."""
    import onnx_ir as ir
    from onnx_ir.passes.common import CommonSubexpressionEliminationPass, RemoveUnusedNodesPass

    layers = {f"{name}.weight": layer for name, layer in traced.named_modules() if isinstance(layer, Int8Linear)}
    for name, weight in model.graph.initializers.items():
        if name in layers:
            weight.const_value = ir.tensor(weight.const_value.numpy().astype(np.int8), name=name)
            weight.dtype = ir.DataType.INT8
            for product in weight.consumers():
                _multiply_in_bytes(product, layers[name].zero_point)
    ir.passes.Sequential(RemoveUnusedNodesPass(), CommonSubexpressionEliminationPass())(model)


def _multiply_in_bytes(product: Any, zero_point: int) -> None:
    """Replaces the nodes of `(tokens / steps) @ weight * steps`, given the one in the middle."""
    import onnx_ir as ir

    quotient, weight = product.inputs
    tokens, steps = quotient.producer().inputs
    (rescaling,) = product.outputs[0].consumers()
    op = (tape := ir.tape.Tape()).op
    zero = op("Constant", [], {"value": ir.tensor(np.array(zero_point, np.uint8))})
    steps = op("Squeeze", [steps, op("Constant", [], {"value_ints": [1]})])
    in_bytes = op("QuantizeLinear", [tokens, steps, op("Expand", [zero, op("Shape", [steps])])], {"axis": 0})
    outputs = op("DequantizeLinear", [op("MatMulInteger", [in_bytes, weight, zero]), steps], {"axis": 0})
    replaced = [rescaling, product]
    ir.convenience.replace_nodes_and_values(product.graph, product, replaced, tape.nodes, rescaling.outputs, [outputs])
