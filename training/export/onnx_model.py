"""Writes a model as an ONNX graph, with weights in fp32 or in int8."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bert_core.errors import PipelineError, UserError
from bert_core.families import longest_sequence, reads_segments
from bert_core.hub import ONNX_FILE
from training.data.task_rows import load_auto_tokenizer
from training.export.int8 import prepare_for_int8, quantize
from training.model.build import load_config, load_model
from training.prediction.predictor import HEADS, kind_of
from training.prediction.runtimes import MODEL_CLASSES, open_session

OPSET = 20
CHECKED_LENGTH, TOLERANCE = 150, 1e-3
"""The checked rows are longer than ModernBERT's local attention reaches."""
LARGEST_FILE_BYTES = 1_900_000_000
"""An ONNX file holds 2 GB at most, so the weights of a larger model lie in a second file."""


class _FirstOutput(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        output: Tensor = self.model(**inputs)[0]
        return output


def write_onnx(source: Path, target: Path, *, in_int8: bool) -> None:
    """The graph takes padded batches of any size and length, under the names that transformers' tokenizers give."""
    head = HEADS.get(kind_of(load_config(source), source), "none")
    model = load_model(MODEL_CLASSES[head], source, needs_head=head != "none", attn_implementation="eager").eval()
    is_large = sum(weight.nbytes for weight in model.parameters()) > LARGEST_FILE_BYTES
    if in_int8:
        prepare_for_int8(model, load_auto_tokenizer(source, model.config))
    program = _traced(model, "last_hidden_state" if head == "none" else "logits")
    with tempfile.TemporaryDirectory(dir=target) as scratch:
        program.save(in_fp32 := (Path(scratch) if in_int8 else target) / ONNX_FILE, external_data=is_large)
        _check_against(model, in_fp32)
    if in_int8:
        quantize(program.model, _FirstOutput(model))
        program.save(target / ONNX_FILE, external_data=is_large)


def _traced(model: Any, output: str) -> Any:
    inputs = _example(model.config, rows=2, length=9)
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _FirstOutput(model).eval(),
                (inputs, {}),
                input_names=list(inputs),
                output_names=[output],
                dynamic_shapes=[dict.fromkeys(inputs, sizes)],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise UserError(
            f"torch cannot export a model of the family {model.config.model_type} to ONNX: {cause}"
        ) from None
    return program


def _example(config: Any, rows: int, length: int) -> dict[str, Tensor]:
    """Returns a batch of arbitrary tokens, in which the last row ends in padding."""
    ids = torch.randint(5, config.vocab_size, (rows, length), generator=torch.Generator().manual_seed(0))
    mask = torch.ones_like(ids)
    ids[-1, length // 2 :], mask[-1, length // 2 :] = config.pad_token_id or 0, 0
    segments = (
        {"token_type_ids": mask * (torch.arange(length) > length // 3)} if reads_segments(config.to_dict()) else {}
    )
    return {"input_ids": ids, "attention_mask": mask, **segments}


@torch.no_grad()
def _check_against(model: Any, file: Path) -> None:
    """Runs a padded batch of another shape than the traced one, which shows any size that was traced as a constant."""
    inputs = _example(
        model.config, rows=3, length=min(CHECKED_LENGTH, longest_sequence(model.config.to_dict()) or CHECKED_LENGTH)
    )
    wanted = model(**inputs)[0]
    found = torch.from_numpy(open_session(file).run(None, {name: each.numpy() for name, each in inputs.items()})[0])
    is_real = inputs["attention_mask"].bool() if wanted.ndim == 3 else slice(None)
    error = float((found - wanted)[is_real].abs().max() / wanted[is_real].abs().max().clamp(min=1))
    if not error <= TOLERANCE:
        raise PipelineError(f"The ONNX graph's outputs differ from the model's by {error:.2g}, so it is not exported.")
