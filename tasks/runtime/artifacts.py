"""Sends a run's artifacts to the Prefect UI. An artifact that cannot be sent never fails the run."""

import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast
from uuid import UUID

from prefect import get_client
from prefect.artifacts import (
    create_image_artifact,
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.runtime import flow_run

from bert_core.events import Curve, Event, Progress
from bert_core.results.training import AnyTrainingMetrics, Guessing, PretrainMetrics
from bert_core.storage.record import in_phase
from bert_pipeline.reports.curves import loss_picture
from bert_pipeline.reports.stage_reports import without_excerpts
from bert_pipeline.session import current_session

PROGRESS_INTERVAL_SECONDS = 5
PICTURE_INTERVAL_SECONDS = 60
MAX_TABLE_ROWS = 200
DESCRIPTIONS = {
    "check": "What is cached, and estimates",
    "gate": "Whether the model is promoted, and why",
    "download": "The files that were read",
    "preprocess": "Documents, tokens and drops",
    "balance": "The rows in each shard",
    "train": "Loss and speed",
    "evaluate": "Scores, the floor and the baselines",
    "verdict": "Whether the model is any good",
    "sweep": "The runs, from the best",
    "backup": "What was backed up, and where",
}


def publish_markdown(key: str, markdown: str) -> None:
    """Publishes the text without its excerpts of the user's corpus, since others may read the server."""
    with _never_failing():
        create_markdown_artifact(without_excerpts(markdown), key, DESCRIPTIONS[key.partition("-")[0]])


def describe(stage: str, markdown: str, phase: int = 0) -> None:
    """Publishes a stage's artifact, and adds the same text to the run's Markdown report."""
    if phase:
        markdown = markdown.replace("\n", f", phase {phase + 1}\n", 1)
    publish_markdown(in_phase(stage, phase), markdown)
    current_session().add_to_report(in_phase(stage, phase), markdown)


class TrainingArtifacts:
    """Listens to training, and keeps one progress bar, one loss table and its picture up to date."""

    def __init__(self) -> None:
        self._progress: UUID | None = None
        self._table: UUID | None = None
        self._picture: UUID | None = None
        self._sent_at = self._drawn_at = float("-inf")

    def __call__(self, event: Event) -> None:
        if isinstance(event, Curve):
            self._show_table(event)
            if time.monotonic() - self._drawn_at > PICTURE_INTERVAL_SECONDS and len(event.rows) > 1:
                self._show_picture(event)
        elif (
            isinstance(event, Progress) and event.total and time.monotonic() - self._sent_at > PROGRESS_INTERVAL_SECONDS
        ):
            self.show_progress(event.done, event.total)

    def show_result(self, metrics: AnyTrainingMetrics) -> None:
        curve = Curve(rows=[point.model_dump() for point in metrics.curve])
        self.show_progress(metrics.steps, metrics.steps)
        self._show_table(curve)
        self._show_picture(curve, metrics.guessing if isinstance(metrics, PretrainMetrics) else None)

    def show_progress(self, step: int, steps: int) -> None:
        self._sent_at = time.monotonic()
        percent, description = 100 * step / steps, f"Step {step:,} of {steps:,}"
        with _never_failing():
            if self._progress:
                update_progress_artifact(self._progress, percent, description)
            else:
                self._progress = cast(UUID, create_progress_artifact(percent, "train-progress", description))

    def _show_table(self, curve: Curve) -> None:
        thinned = curve.rows[::-1][:: 1 + len(curve.rows) // MAX_TABLE_ROWS][::-1]  # The last row always stays.
        rows = [{name: value and round(value, 4) for name, value in row.items()} for row in thinned]
        with _never_failing():
            if self._table:
                _update(self._table, json.dumps(rows))
            else:
                self._table = cast(UUID, create_table_artifact(rows, "train-loss", "Masked-LM loss"))

    def _show_picture(self, curve: Curve, guessing: Guessing | None = None) -> None:
        self._drawn_at = time.monotonic()
        with _never_failing():
            url = loss_picture(curve.rows, guessing)
            if self._picture:
                _update(self._picture, url)
            else:
                self._picture = cast(UUID, create_image_artifact(url, "train-curve", "The loss by step"))


def name_flow_run(name: str) -> None:
    """Replaces Prefect's random name, which is two words and a dash. Any other name was the user's choice."""
    with _never_failing(), get_client(sync_client=True) as client:
        if re.fullmatch(r"[A-Za-z]+-[A-Za-z]+", flow_run.name or ""):
            client.update_flow_run(flow_run.id, name=name)


def _update(artifact: UUID, data: str) -> None:
    with get_client(sync_client=True) as client:
        client.update_artifact(artifact, ArtifactUpdate(data=data))


@contextmanager
def _never_failing() -> Iterator[None]:
    try:
        yield
    except Exception:
        logging.getLogger("prefect.bert_pipeline").warning("An artifact could not be sent", exc_info=True)
