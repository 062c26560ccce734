"""Quantizes a model to int8, in a way that survives the few huge activations that every encoder has.

ONNX Runtime gives all of a layer's input one scale, so a single outlier would leave the rest only a few levels. Before
the model is traced, each linear layer is therefore rewritten to even out its input, without changing its result.
"""

from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear

CALIBRATION_TEXTS = [
    "It was late, and the last train to Lyon had left at 11:40.",
    "Why does the battery drain so quickly?",
    "Researchers measured the protein in 212 samples (see Table 2). No effect was found.",
    "Thank you, that was a great help!",
    "The court ruled on Friday that the company must repay its customers; an appeal is expected.",
]
"""Which channels have outliers depends on the model and hardly on the text, so these few show them."""


class EvenedLinear(nn.Module):
    """Moves part of each channel's size into the weights, as SmoothQuant does, and scales each token by itself."""

    def __init__(self, layer: nn.Linear, shrinking: nn.Parameter) -> None:
        super().__init__()
        self.shrinking, self.weight, self.bias = shrinking, nn.Parameter(layer.weight / shrinking), layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs * self.shrinking
        sizes = inputs.abs().amax(-1, keepdim=True) + 1e-12
        outputs = linear(inputs / sizes, self.weight) * sizes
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
    """Changes the model in place. Apart from the rounding of its word embeddings, it computes what it did before."""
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
        largest_inputs = torch.cat(inputs[layers[0]], dim=1).abs().amax((0, 1)).clamp(min=1e-3)
        largest_weights = torch.cat([layer.weight for layer in layers]).abs().amax(0).clamp(min=1e-5)
        shrinking = nn.Parameter((largest_weights / largest_inputs).sqrt())
        for layer in layers:
            encoder.set_submodule(names[layer], EvenedLinear(layer, shrinking))
    if type(words := model.get_input_embeddings()) is nn.Embedding:
        model.set_input_embeddings(Int8Embedding(words))


def quantize(source: Path, target: Path, *, has_external_data: bool) -> None:
    """Quantizes the evened layers, with a scale for each output. The head stays in fp32.

    The weights get seven bits. With eight, sums overflow on x86 processors that lack VNNI, and answers are wrong.
    """
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    nodes = onnx.load(source, load_external_data=False).graph.node
    quotients = {node.output[0] for node in nodes if node.op_type == "Div"}
    evened = [node.name for node in nodes if node.op_type == "MatMul" and node.input[0] in quotients]
    options = {"per_channel": True, "reduce_range": True, "use_external_data_format": has_external_data}
    quantize_dynamic(source, target, ["MatMul"], nodes_to_quantize=evened, **options)
