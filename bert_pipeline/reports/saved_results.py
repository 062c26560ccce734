"""A run's `results.json`, which keeps its figures even after the outputs that they came from are deleted."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, field_serializer, field_validator

from bert_core.results.base import Result
from bert_core.results.data import DownloadCounts, ImportCounts, TextCounts
from bert_core.results.scores import ScoresByTask
from bert_core.results.training import AnyTrainingMetrics, PretrainMetrics
from bert_core.scores.breakdown import Breakdown
from bert_core.storage.manifest import require_known_version
from bert_core.storage.record import RESULTS, RunRecord
from bert_core.storage.store import Store
from bert_pipeline.reports.verdict import verdict_on

FORMAT_VERSION = 1
NEVER_OVERRULED = ("model.init_from", "model.config", "tokenizer.source", "tokenizer.new_words")


class SavedResults(BaseModel):
    format_version: int = FORMAT_VERSION
    run: str
    settings: dict[str, Any]
    """The settings, by names such as `train.steps`."""
    inputs: dict[str, str]
    """The digests of the corpus's files, the tasks, the tokenizer and the models, by name."""
    data: TextCounts | ImportCounts | None
    """What preprocess counted in the first phase."""
    train: AnyTrainingMetrics | None
    tasks: ScoresByTask
    baselines: dict[str, ScoresByTask] = {}
    breakdowns: dict[str, Breakdown] = Field({}, exclude_if={}.__eq__)
    """Where the first seed's model goes wrong on each task's dev set."""
    gate: str | None = None
    """The gate's decision on a nightly run's model."""
    seconds: dict[str, float] = {}
    """The time of each stage that was not cached."""
    versions: dict[str, str] = {}

    @field_validator("data", "train", mode="before")
    @classmethod
    def _read_empty_as_none(cls, stage: object) -> object:
        return stage or None

    @field_serializer("data", "train")
    def _write_none_as_empty(self, stage: Result | None) -> dict[str, Any]:
        return stage.model_dump() if stage else {}

    @classmethod
    def of(cls, record: RunRecord, store: Store) -> Self:
        """Collects the figures from the manifests of those of the run's outputs that still exist."""
        download, data, train, scores = (
            store.counters(kind, record.outputs.get(kind)) for kind in ("download", "preprocess", "train", "evaluate")
        )
        files = DownloadCounts.model_validate(download).files if download else []
        inputs = {file.name: file.digest for file in files}
        tasks = scores or train.get("tasks", {})
        return cls(run=record.name, settings=record.flat_settings, inputs=inputs, data=data, train=train, tasks=tasks)

    @classmethod
    def find(cls, run_folder: Path) -> Self | None:
        """Returns None if the file is missing or damaged."""
        with suppress(FileNotFoundError, ValueError):
            fields = json.loads((run_folder / RESULTS).read_bytes())
            if isinstance(fields, dict):
                require_known_version(fields.get("format_version"), FORMAT_VERSION, run_folder / RESULTS)
            return cls.model_validate(fields)
        return None

    @property
    def pretraining(self) -> PretrainMetrics | None:
        return self.train if isinstance(self.train, PretrainMetrics) else None

    @property
    def verdict(self) -> str:
        return verdict_on(self.pretraining, self.tasks, self.baselines)

    @property
    def settings_in_effect(self) -> dict[str, Any]:
        """Returns the settings without those that a given model or tokenizer overrules."""
        start, config, tokenizer = map(self.settings.get, ("model.init_from", "model.config", "tokenizer.source"))
        keeps_tokenizer = start and not self.settings.get("tokenizer.relearn")
        is_overruled = {"model": start or config, "tokenizer": keeps_tokenizer or tokenizer}
        return {
            name: value
            for name, value in self.settings.items()
            if name in NEVER_OVERRULED or not is_overruled.get(name.partition(".")[0])
        }
