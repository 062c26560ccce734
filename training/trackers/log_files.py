"""Writes pre-training's progress in the formats that NVIDIA's and Intel's benchmark scripts parse."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from bert_core.files import write_text
from training.engine.checkpoints import TrainingState
from training.jobs import INTEL_LOG
from training.trackers.tracker import LogInterval, Tracker


class DlLogger(Tracker):
    """Writes `dllogger.json` as NVIDIA's BERT for TensorFlow does, down to the numbers that it writes as strings."""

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

    def add_interval(self, interval: LogInterval, state: TrainingState) -> None:
        lines = []
        for step, (words, pairs, *_) in zip(interval.steps, interval.losses, strict=True):
            data = {
                "throughput_train": interval.sequences / interval.seconds,
                **dict(zip(self.LOSSES, (words, pairs, words + pairs, words + pairs), strict=True)),
                "learning_rate": str(step.learning_rate),
                **({"loss_scaler": int(interval.loss_scale)} if interval.loss_scale else {}),
            }
            lines.append(self._line("LOG", step=step.step, data=data))
        if interval.ends_training:
            totals = {"throughput_train": state.samples / state.seconds, "total_loss": sum(interval.losses[-1][:2])}
            lines += [self._line("LOG", step=[], data={name: value}) for name, value in totals.items()]
        with self.file.open("a") as file:
            file.writelines(lines)

    def _line(self, kind: str, **fields: Any) -> str:
        now = time.time()
        stamp = {"timestamp": str(now), "datetime": f"{datetime.fromtimestamp(now):%Y-%m-%d %H:%M:%S.%f}"}
        return f"{self.PREFIX}{json.dumps(stamp | {'elapsedtime': str(now - self._started), 'type': kind} | fields)}\n"

    def _lines_up_to(self, last_step: int) -> Iterator[str]:
        """Yields the file's lines up to that step. Later ones are from a lost attempt, which may have cut one off."""
        for line in self.file.read_text(errors="replace").splitlines():
            with suppress(ValueError, KeyError, TypeError):
                if (json.loads(line.removeprefix(self.PREFIX))["step"] or 0) > last_step:
                    return
                yield f"{line}\n"


class IntelResults(Tracker):
    """Writes `results.yaml` and the lines that Intel's scripts look for. Their "perplexity" is the last step's loss."""

    UNTIMED_STEPS = 10

    def __init__(self, folder: Path, resumed_step: int, workers: int) -> None:
        self.folder, self.workers = folder, workers
        self._timed_from = resumed_step + self.UNTIMED_STEPS
        self._sequences, self._seconds = 0, 0.0

    def add_interval(self, interval: LogInterval, state: TrainingState) -> None:
        # A run that is over before its timing starts is judged by its last steps.
        if interval.steps[0].step > self._timed_from or interval.ends_training:
            self._sequences += interval.sequences
            self._seconds += interval.seconds
        if not interval.ends_training:
            return
        throughput = float(f"{self._sequences / self._seconds:.8g}")
        latency, loss = len(interval.steps[-1].lengths) / throughput, round(sum(interval.losses[-1][:2]), 3)
        results = [
            {"key": "throughput", "value": throughput, "unit": "sent/s"},
            {"key": "latency", "value": latency if self.workers == 1 else "N/A", "unit": "s"},
            {"key": "accuracy", "value": loss, "unit": "perplexity"},
        ]
        write_text(self.folder / "results.yaml", yaml.safe_dump({"results": results}, sort_keys=False))
        lines = f"bert_train latency:  {latency}  s\nbert_train throughput:  {throughput}  sentences/s\n"
        write_text(self.folder / INTEL_LOG, f"{lines}perplexity = {loss}\n")


LOG_FILES: dict[str, type[DlLogger | IntelResults]] = {"dllogger": DlLogger, "intel": IntelResults}
"""The keys are the values of `train.log`."""
