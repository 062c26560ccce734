"""Reads training's curves from its TensorBoard files, and draws them."""

import base64
import io
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from bert_core.results.training import Guessing
from corpus.formats.base import Refused
from corpus.formats.tfrecord import records

MOST_POINTS = 300
"""A longer curve is averaged down to this many points."""
COLOURS = ("#1f6feb", "#c2410c")

Points = dict[int, float]
"""A curve's values by step."""


def read_scalars(files: list[Path]) -> dict[str, Points]:
    """Returns the curves by their tags. If an interrupted attempt and a later one wrote a step, the later counts."""
    from tensorboard.compat.proto.event_pb2 import Event

    scalars: dict[str, Points] = defaultdict(dict)
    for file in sorted(files):
        with file.open("rb") as stream, suppress(Refused):  # A killed attempt's file may end inside a record.
            for event in map(Event.FromString, records(stream)):
                for value in event.summary.value:
                    scalars[value.tag][event.step] = value.simple_value
    return scalars


def loss_picture(
    rows: list[dict[str, int | float | None]], guessing: Guessing | None = None, train: Points | None = None
) -> str:
    """Draws the losses in the rows of a loss table. `train` replaces their training loss with a finer curve."""

    def column(name: str) -> Points:
        return {int(row["step"] or 0): value for row in rows if (value := row.get(name)) is not None}

    lines = {"training": train or column("train_loss"), "held-out": column("heldout_loss")}
    return picture("Loss", lines, (guessing.name, guessing.loss) if guessing else None)


def picture(title: str, lines: dict[str, Points], level: tuple[str, float] | None = None) -> str:
    """Returns a chart as a data URL, which needs no file. `level` is the label and the height of a dashed line."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    figure = Figure(figsize=(4.6, 3), layout="constrained")
    axes = figure.subplots()
    for colour, (label, points) in zip(COLOURS, lines.items(), strict=False):
        if points:
            rows = np.array(sorted(points.items()))
            steps, values = np.array([part.mean(0) for part in np.array_split(rows, min(len(rows), MOST_POINTS))]).T
            marker = "o" if len(rows) < 25 else ""
            axes.plot(steps, values, color=colour, label=label, linewidth=1.4, marker=marker, markersize=3)
    if level:
        axes.axhline(level[1], color="#6b7280", linestyle="--", linewidth=1, label=level[0])
    if len(lines) > 1:
        axes.legend(frameon=False)
    else:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1] or 1)
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
