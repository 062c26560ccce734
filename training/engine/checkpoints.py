"""Checkpoints: safetensors and JSON keyed by parameter name, so that any number of workers can load them."""

import shutil
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

import torch
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from bert_core.errors import DamagedOutput, Paused, TransientError, UserError
from bert_core.events import say, warn
from bert_core.files import write_text
from bert_core.storage.manifest import Counters, require_known_version
from bert_core.storage.mirror import Mirror
from bert_core.storage.record import STATE, checkpoint_name, checkpoints_in
from bert_core.storage.store import Output, Spec, discard, publish
from corpus.tokenizer.files import CONFIG_FILE, TOKENIZER_FILE
from training.engine.ranks import Ranks
from training.engine.tensors import placed_like, whole

FORMAT_VERSION = 1
MODEL, OPTIMIZER = "model.safetensors", "optimizer.safetensors"


class TrainingState(BaseModel):
    phase: int = 0
    step: int = 0
    samples: int = 0
    """The position in the stream of samples, counted over all workers."""
    tokens: int = 0
    seconds: float = 0
    seconds_waited: float = 0
    flops: float = 0
    curve: list[dict[str, int | float | None]] = []
    best_step: int | None = None
    """Of the checkpoint with the lowest held-out loss in this phase."""
    best_loss: float | None = None
    scaler: dict[str, int | float] = {}
    identity: dict[str, Any] = {}
    """The settings and data that led here."""
    row_length: int | None = None
    """In fine-tuning, the most tokens that a row may have."""
    loss_sum: float = 0
    """In fine-tuning, the sum of the steps' losses since the curve's last row."""


def open_checkpoint(folder: Path) -> TrainingState:
    """Raises DamagedOutput unless every byte holds."""
    checkpoint = Output.open(folder)
    if checkpoint.manifest.kind != "checkpoint":
        raise UserError(f"{folder} is a {checkpoint.manifest.kind} output, and no checkpoint.")
    require_known_version(checkpoint.manifest.version, FORMAT_VERSION, folder)
    checkpoint.read()
    return read_state(folder)


def read_state(folder: Path) -> TrainingState:
    return TrainingState.model_validate_json((folder / STATE).read_bytes())


class Checkpoints:
    """Every rank calls `save` and `load`. Only the one that `writes` touches what is on disk."""

    def __init__(
        self,
        folder: Path,
        model: Any,
        optimizer: torch.optim.Optimizer,
        *,
        writes: bool = True,
        mirror: Mirror | None = None,
    ) -> None:
        self.folder = folder
        self.config = model.config
        self.optimizer = optimizer
        self.parameters: dict[str, Tensor] = dict(model.named_parameters())
        self.writes = writes
        self.mirror = mirror
        self._writing: Future[None] | None = None

    def of_step(self, step: int) -> Path:
        return self.folder / checkpoint_name(step)

    def save(self, state: TrainingState, tokenizer: Path, keep: int) -> None:
        """Returns once the tensors are copied. They are written while training goes on."""
        self.wait()
        moments = {
            f"{name}/{kind}": value
            for name, parameter in self.parameters.items()
            for kind, value in self.optimizer.state[parameter].items()
        }
        files = {MODEL: self._gathered(self.parameters), OPTIMIZER: self._gathered(moments)}
        if self.writes:
            writer = ThreadPoolExecutor(1, "checkpoint")
            self._writing = writer.submit(self._write, state.model_copy(deep=True), files, tokenizer, keep)
            writer.shutdown(wait=False)

    def wait(self) -> None:
        """Until the last checkpoint is on disk. Raises what writing it raised."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def pause(self, state: TrainingState, ranks: Ranks) -> NoReturn:
        """Ends training once the checkpoint that was just saved is on disk."""
        self.wait()
        step = ranks.from_first(state.step)  # no rank may fail the group while the first still writes
        raise Paused(f"Paused, with a checkpoint of step {step:,}. The same command continues from there.")

    def discard_all(self) -> None:
        """The oldest goes first, so that an interruption leaves the newest one to be judged again."""
        if not self.writes:
            return
        for folder in reversed(checkpoints_in(self.folder)):
            discard(folder)
        if self.mirror:
            self.mirror.push()

    def to_resume(self, ranks: Ranks) -> Path | None:
        """The first rank's newest whole checkpoint, on every rank's machine."""
        if self.mirror and self.writes:
            self.mirror.pull()
            self.mirror.push()
        newest = self.newest_whole() if self.writes else None
        if not (step := ranks.from_first(read_state(newest).step if newest else 0)):
            return None
        if self.mirror and not self.writes:
            self.mirror.pull(checkpoint_name(step))
            Output.open(self.of_step(step))
        return self.of_step(step)

    def newest_whole(self) -> Path | None:
        for folder in checkpoints_in(self.folder):
            try:
                open_checkpoint(folder)
            except DamagedOutput as damage:
                warn(f"{damage}. Falling back to the checkpoint before it, or else to the start.")
                discard(folder)
            else:
                return folder
        return None

    @torch.no_grad()
    def load(self, folder: Path, scaler: torch.GradScaler | None = None) -> TrainingState:
        moments: dict[str, dict[str, Tensor]] = defaultdict(dict)
        with safe_open(folder / MODEL, "pt") as weights, safe_open(folder / OPTIMIZER, "pt") as optimizer:
            for name, parameter in self.parameters.items():
                parameter.copy_(placed_like(weights.get_tensor(name), parameter))
            for key in optimizer.keys():  # noqa: SIM118
                name, kind = key.split("/")
                value, parameter = optimizer.get_tensor(key), self.parameters[name]
                placed = placed_like(value, parameter) if value.ndim else value.to(parameter.device)
                moments[name][kind] = placed.clone()  # or it would stay mapped to a file that is soon deleted
        for name, values in moments.items():
            self.optimizer.state[self.parameters[name]] = values
        state = read_state(folder)
        if scaler and state.scaler:
            scaler.load_state_dict(state.scaler)
        if self.writes:
            say(f"Resuming from step {state.step:,}")
        return state

    def _gathered(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """One at a time, so that no device ever holds more than one sharded tensor whole."""
        wholes = ((name, whole(tensor.detach())) for name, tensor in tensors.items())
        return {name: tensor.to("cpu", copy=True) for name, tensor in wholes if self.writes}

    def _write(self, state: TrainingState, files: dict[str, dict[str, Tensor]], tokenizer: Path, keep: int) -> None:
        def build(folder: Path) -> Counters:
            for name in (TOKENIZER_FILE, CONFIG_FILE):
                shutil.copyfile(tokenizer / name, folder / name)
            for name, tensors in files.items():
                save_file(tensors, folder / name, {"format": "pt"})
                shutil.copymode(folder / TOKENIZER_FILE, folder / name)  # safetensors ignores the umask
            self.config.save_pretrained(folder)
            write_text(folder / STATE, state.model_dump_json(indent=2))
            return {"step": state.step}

        spec = Spec("checkpoint", FORMAT_VERSION, {"step": state.step}, {"train": self.folder.stem})
        publish(self.of_step(state.step), spec, build)
        for old in checkpoints_in(self.folder)[keep:]:
            if old != self.of_step(state.best_step or 0):
                discard(old)
        try:
            if self.mirror:
                self.mirror.push()
        except TransientError as fault:
            warn(f"{fault} The checkpoint of step {state.step:,} stays on its machine until the next is sent.")
