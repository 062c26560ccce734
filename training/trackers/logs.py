"""What training writes for other programs to read: TensorBoard's curves, a dllogger file and Intel's results."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import yaml
from torch.utils.tensorboard import SummaryWriter

from bert_core.files import write_text
from training.engine.checkpoints import TrainingState
from training.engine.trainer import StepResult
from training.jobs import INTEL_LOG, LOGS, WorkerJob


class Curves:
    def __init__(self, folders: list[Path], step: int) -> None:
        # Points past the resumed step come from an attempt that was lost.
        self._writers = [SummaryWriter(str(folder), purge_step=step and step + 1) for folder in folders]

    def add(self, step: int, values: dict[str, Any], *, flush: bool = False) -> None:
        for writer in self._writers:
            for name, value in values.items():
                if value is not None:
                    writer.add_scalar(name, value, step)
            if flush:
                writer.flush()

    def close(self) -> None:
        for writer in self._writers:
            writer.close()


class LogInterval(NamedTuple):
    """The steps between two waits for the device, which can only be timed together."""

    steps: list[StepResult]
    losses: list[list[float]]
    """Of each step: masked-LM and next-sentence."""
    seconds: float
    loss_scale: float | None

    @property
    def sequences(self) -> int:
        return sum(len(step.lengths) for step in self.steps)


class Log(Protocol):
    def __init__(self, folder: Path, resumed_step: int, workers: int) -> None: ...
    def add(self, stretch: LogInterval, state: TrainingState, *, is_last: bool) -> None: ...


class DlLogger:
    """As NVIDIA's BERT for TensorFlow writes it, strings for numbers included."""

    PREFIX = "DLLL "
    LOSSES = ("mlm_loss", "nsp_loss", "avg_loss_step", "total_loss")

    def __init__(self, folder: Path, resumed_step: int, workers: int) -> None:
        self.file, self._started = folder / "dllogger.json", time.time()
        loss = {"format": ":.4f", "GOAL": "MINIMIZE", "STAGE": "TRAIN"}
        speed = {"format": ":.3f", "GOAL": "MAXIMIZE", "STAGE": "TRAIN", "unit": "sequences/s"}
        described = dict.fromkeys(self.LOSSES, loss) | {"throughput_train": speed}
        lines = [self._line("METADATA", metric=name, metadata=metadata) for name, metadata in described.items()]
        if resumed_step and self.file.exists():
            lines += self._lines_up_to(resumed_step)
        write_text(self.file, "".join(lines))

    def add(self, stretch: LogInterval, state: TrainingState, *, is_last: bool) -> None:
        lines = []
        for step, (words, pairs) in zip(stretch.steps, stretch.losses, strict=True):
            data = {
                "throughput_train": stretch.sequences / stretch.seconds,
                **dict(zip(self.LOSSES, (words, pairs, words + pairs, words + pairs), strict=True)),
                "learning_rate": str(step.learning_rate),
                **({"loss_scaler": int(stretch.loss_scale)} if stretch.loss_scale else {}),
            }
            lines.append(self._line("LOG", step=step.step, data=data))
        if is_last:
            totals = {"throughput_train": state.samples / state.seconds, "total_loss": sum(stretch.losses[-1])}
            lines += [self._line("LOG", step=[], data={name: value}) for name, value in totals.items()]
        with self.file.open("a") as file:
            file.writelines(lines)

    def _line(self, kind: str, **fields: Any) -> str:
        now = time.time()
        stamp = {"timestamp": str(now), "datetime": f"{datetime.fromtimestamp(now):%Y-%m-%d %H:%M:%S.%f}"}
        return f"{self.PREFIX}{json.dumps(stamp | {'elapsedtime': str(now - self._started), 'type': kind} | fields)}\n"

    def _lines_up_to(self, last_step: int) -> Iterator[str]:
        """Later ones come from an attempt that was lost, which may also have cut one off."""
        for line in self.file.read_text(errors="replace").splitlines():
            with suppress(ValueError, KeyError, TypeError):
                if (json.loads(line.removeprefix(self.PREFIX))["step"] or 0) > last_step:
                    return
                yield f"{line}\n"


class IntelResults:
    """`results.yaml`, and the lines that Intel's scripts look for. Their "perplexity" is the last step's loss."""

    UNTIMED_STEPS = 10

    def __init__(self, folder: Path, resumed_step: int, workers: int) -> None:
        self.folder, self.workers = folder, workers
        self._timed_from = resumed_step + self.UNTIMED_STEPS
        self._sequences, self._seconds = 0, 0.0

    def add(self, stretch: LogInterval, state: TrainingState, *, is_last: bool) -> None:
        # A run that is over before its timing starts is judged by its last steps.
        if stretch.steps[0].step > self._timed_from or is_last:
            self._sequences += stretch.sequences
            self._seconds += stretch.seconds
        if not is_last:
            return
        throughput = float(f"{self._sequences / self._seconds:.8g}")
        latency, loss = len(stretch.steps[-1].lengths) / throughput, round(sum(stretch.losses[-1]), 3)
        results = [
            {"key": "throughput", "value": throughput, "unit": "sent/s"},
            {"key": "latency", "value": latency if self.workers == 1 else "N/A", "unit": "s"},
            {"key": "accuracy", "value": loss, "unit": "perplexity"},
        ]
        write_text(self.folder / "results.yaml", yaml.safe_dump({"results": results}, sort_keys=False))
        lines = f"bert_train latency:  {latency}  s\nbert_train throughput:  {throughput}  sentences/s\n"
        write_text(self.folder / INTEL_LOG, f"{lines}perplexity = {loss}\n")


KINDS: dict[str, type[Log]] = {"dllogger": DlLogger, "intel": IntelResults}


def open_logs(job: WorkerJob, resumed_step: int, workers: int) -> list[Log]:
    if not (kind := job.settings.train.log):
        return []
    folders = [job.checkpoints / LOGS, *filter(None, [job.output_dir])]
    return [KINDS[kind](folder, resumed_step, workers) for folder in folders]
