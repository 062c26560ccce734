"""The two ways to get a model's raw outputs: torch for a Hugging Face folder, and ONNX Runtime for an export."""

import math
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
ONNX_BATCH_TOKENS = 192
"""A smaller batch waits for the weights to come from memory, and a larger one no longer fits into a core's cache."""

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
        parts = deal(needs, capacity_for(needs, self._most_tokens, is_padded=path.is_padded))
        batches = (_batch_of(rows.take(part), self._head).to(path.device) for part in parts)
        with autocast(path.precision, path.device):
            lines = np.concatenate([self._run(batch).float().cpu().numpy() for batch in batches])
        return _by_row(lines, np.concatenate(parts), line_counts=needs[1])


class OnnxRuntime:
    """Runs small batches of equally long rows, on all of torch's cores at once, so that no work goes into padding."""

    def __init__(self, folder: Path, head: Head, pooling: Pooling, config: Any) -> None:
        require_extra("onnx", "Running an ONNX model")
        self._session = open_session(folder / ONNX_FILE)
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._head, self._config, self._pooler = head, config, Pooler(pooling)

    def __call__(self, rows: pa.Table) -> list[np.ndarray]:
        lengths, line_counts, _ = needs_of(rows)
        parts: list[np.ndarray] = []
        for length in np.unique(lengths):
            same = np.flatnonzero(lengths == length)
            parts += np.array_split(same, math.ceil(len(same) / max(1, ONNX_BATCH_TOKENS // length)))
        with ThreadPool(torch.get_num_threads(), "onnx") as threads:
            lines = np.concatenate(list(threads.map(self._run, (rows.take(part) for part in parts))))
        return _by_row(lines, np.concatenate(parts), line_counts)

    def _run(self, rows: pa.Table) -> np.ndarray:
        batch = _batch_of(rows, self._head)
        inputs = padded_inputs(batch, self._config)
        inputs.setdefault("token_type_ids", 0 * inputs["input_ids"])
        outputs: np.ndarray = self._session.run(None, {name: inputs[name].numpy() for name in self._inputs})[0]
        if self._head == "none":
            return np.asarray(self._pooler(list(torch.from_numpy(outputs))))
        return np.concatenate(outputs)[batch.masked_positions.numpy()] if self._head == "token" else outputs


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


def _by_row(lines: np.ndarray, order: np.ndarray, line_counts: np.ndarray) -> list[np.ndarray]:
    """Gives each row its own lines, out of those that were computed with the rows in another order."""
    pieces = np.split(lines, np.cumsum(line_counts[order])[:-1])
    return [pieces[place] for place in np.argsort(order)]
