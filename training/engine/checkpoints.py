"""Saves and loads checkpoints. They are safetensors and JSON, which any number of workers can load."""

import shutil
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, Field
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from bert_core.backup.mirror import Mirror
from bert_core.errors import DamagedOutput, TransientError, UserError
from bert_core.events import say, warn
from bert_core.files import write_text
from bert_core.processes.threads import ThreadPool
from bert_core.settings.training import RUN_LENGTHS
from bert_core.storage.manifest import Counters, require_known_version
from bert_core.storage.record import STATE, checkpoint_name, checkpoints_in
from bert_core.storage.store import Output, Spec, Store, discard, publish
from corpus.tokenizer.files import CONFIG_FILE, TOKENIZER_FILE
from training.engine.extension import EXTENDS, Extension
from training.engine.sharded_tensors import placed_like, whole
from training.engine.step_runner import StepRunner

FORMAT_VERSION = 1
WEIGHTS_FILE, OPTIMIZER_FILE = "model.safetensors", "optimizer.safetensors"


class TrainingState(BaseModel):
    """All that a checkpoint holds besides tensors. The counts are totals over all workers and phases."""

    phase: int = 0
    step: int = 0
    resumed_from_step: int = Field(default=0, exclude=True)
    samples: int = 0
    tokens: int = 0
    seconds: float = 0
    seconds_waited: float = 0
    flops: float = 0
    curve: list[dict[str, int | float | None]] = []
    best_step: int | None = None
    """This is the checkpoint with the lowest held-out loss in the present phase. It is never pruned."""
    best_loss: float | None = None
    scaler: dict[str, int | float] = {}
    identity: dict[str, Any] = {}
    """These are the run's settings and its data's fingerprints, by which another run's checkpoint is refused."""
    row_length: int | None = None
    """In fine-tuning, rows were cut to this many tokens."""
    recent_loss: float | None = Field(default=None, exclude=True)
    """This is the mean training loss of the last few steps."""
    loss_sum: float = 0
    """This is the sum of the steps' training losses since the curve's last row."""


def open_checkpoint(folder: Path) -> TrainingState:
    """Verifies every byte of a checkpoint, and returns its state. A damaged one raises `DamagedOutput`."""
    checkpoint = Output.open(folder)
    if checkpoint.manifest.kind != "checkpoint":
        raise UserError(f"{folder} is a {checkpoint.manifest.kind} output, and no checkpoint.")
    require_known_version(checkpoint.manifest.version, FORMAT_VERSION, folder)
    checkpoint.verify()
    return read_state(folder)


def read_state(folder: Path) -> TrainingState:
    return TrainingState.model_validate_json((folder / STATE).read_bytes())


@dataclass
class Checkpoints:
    """The checkpoints of one run. Every rank calls each method, and only the first rank writes."""

    folder: Path
    model: Any
    runner: StepRunner
    store: Store | None = None
    """If the store is on S3, the folder is mirrored there, so that the run can resume on any machine."""
    keep: int = 1
    tokenizer: Path | None = None
    """With a copy of this tokenizer in it, a checkpoint can be exported by itself."""
    write_pooling: Callable[[Path], None] = lambda folder: None
    identity: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._ranks = self.runner.ranks
        self._mirror = Mirror.of(self.folder, self.store)
        self._parameters: dict[str, Tensor] = dict(self.model.named_parameters())
        self._writing: Future[None] | None = None

    def of_step(self, step: int) -> Path:
        return self.folder / checkpoint_name(step)

    def save(self, state: TrainingState) -> None:
        """Returns once the tensors are copied. A thread writes them while training goes on."""
        self.wait()
        state.scaler = self.runner.scaler.state_dict()
        moments = {
            f"{name}/{kind}": value
            for name, parameter in self._parameters.items()
            for kind, value in self.runner.optimizer.state[parameter].items()
        }
        files = {WEIGHTS_FILE: self._gathered(self._parameters), OPTIMIZER_FILE: self._gathered(moments)}
        if self._ranks.is_first:
            writer = ThreadPool(1, "checkpoint")
            self._writing = writer.submit(self._write, state.model_copy(deep=True), files)
            writer.shutdown(wait=False)

    def wait(self) -> None:
        """Waits until the last checkpoint is on disk, and raises whatever writing it raised."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def discard_all(self) -> None:
        """Deletes all checkpoints and updates the mirror. The newest goes last, so no stale one is ever resumed."""
        self._ranks.wait_for_all()  # The others may still be reading.
        if not self._ranks.is_first:
            return
        for folder in reversed(checkpoints_in(self.folder)):
            discard(folder)
        if self._mirror:
            self._mirror.push()

    def newest(self) -> Path | None:
        """Finds the first rank's newest whole checkpoint, and brings it to every rank's machine."""
        if not (step := self._ranks.from_first(self._newest_whole_step() if self._ranks.is_first else 0)):
            return None
        if self._mirror and not self._ranks.is_first:
            self._mirror.pull(checkpoint_name(step))
            Output.open(self.of_step(step))
        return self.of_step(step)

    def load(self, folder: Path) -> TrainingState:
        if differences := self._differences(read_state(folder)):
            listed = "; ".join(differences.values())
            raise UserError(f"{folder} is from another run: {listed}. Move it away, or give it to --init-from.")
        return self._load(folder)

    def load_extended(self, extension: Extension) -> TrainingState:
        """Loads a checkpoint of the finished run that this one extends. That run's files are only read."""
        folder = extension.checkpoints_beside(self.folder) / checkpoint_name(extension.step)
        if mirror := Mirror.of(folder.parent, self.store):
            mirror.pull(folder.name)
        try:
            differences = self._differences(open_checkpoint(folder))
        except DamagedOutput as damage:
            raise UserError(f"{damage}. Delete that folder to extend the run from another checkpoint.") from None
        if refused := [
            difference
            for name, difference in differences.items()
            if not (name.startswith(EXTENDS) or name.rpartition(".")[2] in RUN_LENGTHS)
        ]:
            raise UserError(f"An extended run can only be longer, but {'; '.join(refused)}.")
        # The best checkpoint so far stays with the earlier run.
        return self._load(folder).model_copy(update={"identity": self.identity, "best_step": None, "best_loss": None})

    def _differences(self, state: TrainingState) -> dict[str, str]:
        """Describes, by name, each setting or fingerprint in which the state's run differs from this one."""
        ours, theirs = self.identity, state.identity or self.identity
        names = sorted(name for name in theirs | ours if theirs.get(name) != ours.get(name))
        return {name: f"{name} was {theirs.get(name)} and is {ours.get(name)}" for name in names}

    @torch.no_grad()
    def _load(self, folder: Path) -> TrainingState:
        moments: dict[str, dict[str, Tensor]] = defaultdict(dict)
        with safe_open(folder / WEIGHTS_FILE, "pt") as weights, safe_open(folder / OPTIMIZER_FILE, "pt") as optimizer:
            for name, parameter in self._parameters.items():
                parameter.copy_(placed_like(weights.get_tensor(name), parameter))
            for key in optimizer.keys():  # noqa: SIM118
                name, kind = key.split("/")
                value, parameter = optimizer.get_tensor(key), self._parameters[name]
                placed = placed_like(value, parameter) if value.ndim else value.to(parameter.device)
                moments[name][kind] = placed.clone()  # Otherwise it would stay mapped to a file that is soon deleted.
        for name, values in moments.items():
            self.runner.optimizer.state[self._parameters[name]] = values
        state = read_state(folder)
        state.resumed_from_step = state.step
        if state.scaler:
            self.runner.scaler.load_state_dict(state.scaler)
        if self._ranks.is_first:
            say(f"Resuming from step {state.step:,}")
        return state

    def _newest_whole_step(self) -> int:
        """Returns 0 if there is no whole checkpoint. Damaged ones that are newer are deleted."""
        if self._mirror:
            self._mirror.pull()
        step = 0
        for folder in checkpoints_in(self.folder):
            try:
                step = open_checkpoint(folder).step
                break
            except DamagedOutput as damage:
                warn(f"{damage}. Falling back to the checkpoint before it, or else to the start.")
                discard(folder)
        if self._mirror:
            self._mirror.push()
        return step

    def _gathered(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Copies the tensors to the first rank's CPU one at a time, so that no device holds many of them whole."""
        wholes = ((name, whole(tensor.detach())) for name, tensor in tensors.items())
        return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in wholes if self._ranks.is_first}

    def _write(self, state: TrainingState, files: dict[str, dict[str, Tensor]]) -> None:
        def build(folder: Path) -> Counters:
            write_text(folder / STATE, state.model_dump_json(indent=2))
            self.model.config.save_pretrained(folder)
            if self.tokenizer:
                for name in (TOKENIZER_FILE, CONFIG_FILE):
                    shutil.copyfile(self.tokenizer / name, folder / name)
            self.write_pooling(folder)
            for name, tensors in files.items():
                save_file(tensors, folder / name, {"format": "pt"})
                shutil.copymode(folder / "config.json", folder / name)  # safetensors ignores the umask.
            return {"step": state.step}

        spec = Spec("checkpoint", FORMAT_VERSION, {"step": state.step}, {"train": self.folder.stem})
        publish(self.of_step(state.step), spec, build)
        for old in checkpoints_in(self.folder)[self.keep :]:
            if old != self.of_step(state.best_step or 0):
                discard(old)
        try:
            if self._mirror:
                self._mirror.push()
        except TransientError as fault:
            warn(f"{fault} The checkpoint of step {state.step:,} stays on its machine until the next is sent.")
