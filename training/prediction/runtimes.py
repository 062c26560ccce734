"""The two ways to get a model's raw outputs: torch for a Hugging Face folder, and ONNX Runtime for an export."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
import transformers

from bert_core.errors import UserError
from bert_core.extras import require_extra
from bert_core.hub import ONNX_FILE
from bert_core.processes.threads import ThreadPool
from bert_core.settings import TrainSettings
from training.data.batch import Batch
from training.data.dealing import capacity_for, deal
from training.data.task_rows import needs_of, tagged_batch
from training.devices.fast_path import choose_path
from training.devices.precision import autocast
from training.engine.ranks import Ranks
from training.model.build import load_model
from training.model.pooling import Pooling
from training.model.sizes import CPU_MICRO_BATCH_TOKENS
from training.objectives.embedder import Embedder, Pooler
from training.objectives.heads import Classifier, Tagger, padded_inputs

Head = Literal["sequence", "token", "none"]
"""A model has outputs for a whole row, or for each word. With no head, its output is the row's vector."""
MODEL_CLASSES: dict[Head, Any] = {
    "sequence": transformers.AutoModelForSequenceClassification,
    "token": transformers.AutoModelForTokenClassification,
    "none": transformers.AutoModel,
}
GPU_MICRO_BATCH_TOKENS = 32_768

Runtime = Callable[[pa.Table], list[np.ndarray]]
"""A runtime maps rows of token ids to one array each, with a line for the row or else for each word in it."""


class TorchRuntime:
    """Runs without padding, as evaluation does."""

    def __init__(self, folder: Path, head: Head, pooling: Pooling, device: torch.device) -> None:
        model, on_cpu = load_model(MODEL_CLASSES[head], folder, needs_head=head != "none"), device.type == "cpu"
        self._head, self._most_tokens = head, CPU_MICRO_BATCH_TOKENS if on_cpu else GPU_MICRO_BATCH_TOKENS
        settings = TrainSettings(precision="fp32" if on_cpu else None)
        self._path = choose_path(model.config, Ranks(device), settings, fine_tunes=True)
        modules: dict[Head, Any] = {"sequence": Classifier, "token": Tagger, "none": partial(Embedder, pooling=pooling)}
        module = self._path.build(modules[head], model).to(device).eval()
        self._run = module if head == "none" else module.logits

    @torch.no_grad()
    def __call__(self, rows: pa.Table) -> list[np.ndarray]:
        path, needs = self._path, needs_of(rows)
        outputs: dict[int, np.ndarray] = {}
        for part in deal(needs, capacity_for(needs, self._most_tokens, is_padded=path.is_padded)):
            batch = _batch_of(rows.take(part), self._head).to(path.device)
            with autocast(path.precision, path.device):
                lines = self._run(batch).float().cpu().numpy()
            outputs.update(zip(part.tolist(), np.split(lines, np.cumsum(needs[1, part])[:-1]), strict=True))
        return [outputs[row] for row in range(len(rows))]


class OnnxRuntime:
    """Runs each row by itself, on all of torch's cores at once.

    No work goes into padding, and an int8 model, which scales its input by the largest value in it, gives a text the
    same answer whatever its neighbours are.
    """

    def __init__(self, folder: Path, head: Head, pooling: Pooling, config: Any) -> None:
        require_extra("onnx", "Running an ONNX model")
        self._session = open_session(folder / ONNX_FILE)
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._head, self._config, self._pooler = head, config, Pooler(pooling)

    def __call__(self, rows: pa.Table) -> list[np.ndarray]:
        with ThreadPool(torch.get_num_threads(), "onnx") as threads:
            return list(
                threads.map(self._run, (_batch_of(rows[row : row + 1], self._head) for row in range(len(rows))))
            )

    def _run(self, batch: Batch) -> np.ndarray:
        inputs = {"token_type_ids": 0 * batch.input_ids[None]} | padded_inputs(batch, self._config)
        outputs: np.ndarray = self._session.run(None, {name: inputs[name].numpy() for name in self._inputs})[0]
        if self._head == "none":
            return np.asarray(self._pooler([torch.from_numpy(outputs[0])]))
        return outputs[0, batch.masked_positions.numpy()] if self._head == "token" else outputs


def open_session(file: Path) -> Any:
    """Opens an ONNX file to run on one core."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        # On a CPU, this one fused kernel takes several times as long as the two that it replaces.
        slower = ["SkipLayerNormFusion"]
        return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"], disabled_optimizers=slower)
    except Exception as error:  # The library's errors share no narrower class.
        raise UserError(f"{file} cannot be loaded: {' '.join(str(error).split())[:300]}") from None


def _batch_of(rows: pa.Table, head: Head) -> Batch:
    return tagged_batch(rows) if head == "token" else Batch.of(rows)
