"""Writes training's curves as TensorBoard's event files."""

from collections.abc import Mapping
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from training.trackers.tracker import Tracker


class TensorBoard(Tracker):
    def __init__(self, folder: Path, resumed_step: int) -> None:
        # Points past the resumed step come from an attempt that was lost.
        self._writer = SummaryWriter(str(folder), purge_step=resumed_step + 1 if resumed_step else 0)

    def add_scalars(self, step: int, values: Mapping[str, float | None], *, flush: bool = False) -> None:
        for name, value in values.items():
            if value is not None:
                self._writer.add_scalar(name, value, step)
        if flush:
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()
