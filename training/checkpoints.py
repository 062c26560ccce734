"""Checkpoints: safetensors and JSON keyed by parameter name, so that any number of workers can load them."""

import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save_file
from torch import Tensor

from bert_core.errors import DamagedOutput
from bert_core.events import warn
from bert_core.files import write_text
from bert_core.manifest import Counters, require_known_version
from bert_core.store import Output, Spec, publish

FORMAT_VERSION = 1
MODEL, OPTIMIZER, STATE = "model.safetensors", "optimizer.safetensors", "state.json"


class TrainingState(BaseModel):
    phase: int = 0
    step: int = 0
    samples: int = 0
    """The position in the stream of samples, counted over all workers."""
    tokens: int = 0
    seconds: float = 0
    curve: list[dict[str, int | float | None]] = []


class Checkpoints:
    def __init__(self, folder: Path, model: Any, optimizer: torch.optim.Optimizer) -> None:
        self.folder = folder
        self.model = model
        self.optimizer = optimizer
        self.parameters: dict[str, Tensor] = dict(model.named_parameters())

    def save(self, state: TrainingState, keep: int) -> None:
        def build(folder: Path) -> Counters:
            moments = {
                f"{name}/{kind}": value
                for name, parameter in self.parameters.items()
                for kind, value in self.optimizer.state[parameter].items()
            }
            save_file({name: parameter.detach() for name, parameter in self.parameters.items()}, folder / MODEL)
            save_file(moments, folder / OPTIMIZER)
            self.model.config.save_pretrained(folder)
            write_text(folder / STATE, state.model_dump_json(indent=2))
            return {"step": state.step}

        spec = Spec("checkpoint", FORMAT_VERSION, {"step": state.step}, {"train": self.folder.stem})
        publish(self.folder / f"step-{state.step:08}", spec, build)
        for old in self._newest_first()[keep:]:
            shutil.rmtree(old)

    def newest_whole(self) -> Path | None:
        for folder in self._newest_first():
            try:
                checkpoint = Output.open(folder)
                require_known_version(checkpoint.manifest.version, FORMAT_VERSION, folder)
                checkpoint.read()
            except DamagedOutput as damage:
                warn(f"{damage}. Falling back to the checkpoint before it, or else to the start.")
                shutil.rmtree(folder)
            else:
                return folder
        return None

    def load(self, folder: Path) -> TrainingState:
        weights = load_file(folder / MODEL)
        with torch.no_grad():
            for name, parameter in self.parameters.items():
                parameter.copy_(weights[name])
        moments: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in load_file(folder / OPTIMIZER).items():
            name, kind = key.split("/")
            moments[name][kind] = value.to(self.parameters[name].device, copy=True)
        for name, state in moments.items():
            self.optimizer.state[self.parameters[name]] = state
        return TrainingState.model_validate_json((folder / STATE).read_bytes())

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob("step-*[0-9]"), reverse=True)
