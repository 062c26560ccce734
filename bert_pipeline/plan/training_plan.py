"""The training stage's spec and its job. The flow and `bert-pipeline train` both get them here."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from bert_core.cluster.inputs import Input
from bert_core.families import missing_for_transformers_4
from bert_core.hardware.devices import Workers
from bert_core.results.training import PretrainMetrics, parse_training
from bert_core.settings import Settings, name_of_task
from bert_core.storage.record import in_phase
from bert_core.storage.store import Output, Spec, Store, partial_of
from bert_pipeline.plan.plan import Plan
from bert_pipeline.plan.worker_count import worth_starting
from bert_pipeline.stage_results import Corpus, Shards
from corpus.labelled.task import Task, read_task
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER
from corpus.readers.files.small_files import read_json_object
from corpus.shards import HELDOUT
from training.engine.best_model import Candidate, model_to_export
from training.engine.extension import Extension
from training.jobs import MODEL, FinetuneJob, PhaseData, Start, TrainJob, WorkerJob, deciding_settings

VERSION = 1
"""This is in the checkpoints' key, so raising it makes every run train again from its first step."""
CORRECTED_VERSION = 2
"""An output that replaces an outdated one has this version. It is exported from the same checkpoints."""


class LabelledData(NamedTuple):
    """What a run in fine-tuning mode trains on."""

    downloaded: Output
    tokenizer: Output


@dataclass(frozen=True)
class TrainingPlan:
    settings: Settings
    start: Start
    data: Shards | LabelledData
    store: Store
    extension: Extension | None = None

    @classmethod
    def of(cls, plan: Plan, data: Shards | Corpus, store: Store) -> Self:
        if isinstance(data, Shards):
            return cls(plan.settings, plan.start, data, store, plan.extension)
        assert plan.tokenizer
        return cls(plan.settings, plan.start, LabelledData(data.output, plan.tokenizer), store, plan.extension)

    @property
    def checkpoints_key(self) -> str:
        return self._first_spec.key

    @cached_property
    def spec(self) -> Spec:
        """Returns the model's spec. Its key is the checkpoints', but for pooling, test scores or a correction."""
        if self.start.pooling and self.settings.is_pretraining:
            return replace(self._first_spec, inputs=self._first_spec.inputs | {"with pooling": self.start.pooling})
        if isinstance(self.data, LabelledData) and (task := self._task(self.data)).test:
            return replace(self._first_spec, inputs=self._first_spec.inputs | {"with test rows": task.digest})
        corrected = replace(self._first_spec, version=CORRECTED_VERSION)
        first = self.store.find(self._first_spec)
        needs_correction = self._is_outdated(first) if first else self.store.find(corrected)
        return corrected if needs_correction else self._first_spec

    def worth_starting(self, available: Workers) -> Workers:
        """Returns as many of the available workers as this training keeps busy."""
        if isinstance(self.data, Shards):
            sizes = [(phase.rows, phase.tokens) for phase in _phase_data(self.data)]
        else:
            rows = len(self._task(self.data).train)
            sizes = [(rows, rows * self.settings.samples.length)]
        return worth_starting(available, self.settings, self.start, sizes)

    def job(self, workers: Workers) -> WorkerJob:
        data, train = self.data, self.settings.train
        common: dict[str, Any] = {
            "store": self.store,
            "settings": self.settings,
            "workers": workers,
            "start": self.start,
            "extension": self.extension,
            "checkpoints": self.store.checkpoints(self.checkpoints_key),
            "folder": partial_of(self.store.folder("train", self.spec.key)),
            "output_dir": absolute(train.output_dir),
            "tensorboard_dir": absolute(train.tensorboard_dir),
        }
        if isinstance(data, LabelledData):
            return FinetuneJob(tokenizer=Input.of(data.tokenizer), task=self._task(data), **common)
        return TrainJob(
            data=_phase_data(data),
            tokenizer=Input.of(data.samples.phases[0], TOKENIZER),
            token_counts=Input.of(data.samples.phases[-1], TOKEN_COUNTS),
            **common,
        )

    @cached_property
    def _first_spec(self) -> Spec:
        data = self.data
        if isinstance(data, LabelledData):
            task = self._task(data)
            inputs = {task.name: task.digest_without_test, TOKENIZER: data.tokenizer.digest()}
        else:
            inputs = {TOKENIZER: data.samples.phases[0].digest(f"{TOKENIZER}/")}
            for phase, (samples, shards) in enumerate(zip(data.samples.phases, data.phases, strict=True)):
                inputs[in_phase("shards", phase)] = shards.digest()
                inputs[in_phase(HELDOUT, phase)] = samples.digest(f"{HELDOUT}/")
        return Spec("train", VERSION, deciding_settings(self.settings, self.start, self.extension), inputs)

    def _is_outdated(self, output: Output) -> bool:
        """Returns whether the output was made by the first release, and would hold another model today."""
        metrics, is_phased = parse_training(output.counters), len(self.settings.phases) > 1
        if metrics.exported:
            return False
        if not isinstance(metrics, PretrainMetrics) or (is_phased and self.start.folder):
            return True  # Only the job can tell whether rows were cut, or how the start does on the last samples.
        losses: dict[Candidate, float] = {"last": metrics.curve[-1].heldout_loss}
        if metrics.best_heldout_loss:
            losses["best"] = metrics.best_heldout_loss
        if not is_phased:
            losses["start"] = metrics.curve[0].heldout_loss
        if losses[model_to_export(losses, self.settings.train)] < metrics.heldout_loss:
            return True
        return bool(missing_for_transformers_4(read_json_object(output.read_file(f"{MODEL}/config.json"))))

    def _task(self, data: LabelledData) -> Task:
        return read_task(data.downloaded, name_of_task(self.settings.evaluate.tasks[0]))


def absolute(folder: str | None) -> Path | None:
    return Path(folder).expanduser().absolute() if folder else None


def _phase_data(shards: Shards) -> list[PhaseData]:
    return [PhaseData.of(*outputs) for outputs in zip(shards.samples.phases, shards.phases, strict=True)]
