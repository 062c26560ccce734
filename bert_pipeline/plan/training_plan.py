"""The training stage's key and its job, from the earlier stages' outputs. The flow and torchrun both ask here."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bert_core.hardware.devices import Workers
from bert_core.settings import Settings, name_of_task
from bert_core.storage.record import in_phase
from bert_core.storage.store import Output, Spec, Store, partial_of
from bert_pipeline.handover import Handover
from corpus.labelled.task import read_task, task_file
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER
from corpus.readers.files.small_files import read_json_object
from corpus.shards import HELDOUT
from training.engine.best_model import Candidate, model_to_export
from training.export.portable_config import missing_for_transformers_4
from training.jobs import MODEL, FinetuneJob, PhaseData, Start, TrainJob, deciding_settings

VERSION = 1
"""It is in the checkpoints' key, so raising it makes every run train again from its first step."""
CORRECTED_VERSION = 2
"""An output that replaces an outdated one has this version. It is exported from the same checkpoints."""


@dataclass(frozen=True)
class TrainingPlan:
    settings: Settings
    start: Start
    outputs: dict[str, Output]
    """By the names in a run's record."""
    store: Store

    @property
    def checkpoints_key(self) -> str:
        return self._first_spec.key

    @cached_property
    def spec(self) -> Spec:
        """Its key is that of the checkpoints, unless an outdated output has taken that key. Outputs never change."""
        corrected = replace(self._first_spec, version=CORRECTED_VERSION)
        first = self.store.find(self._first_spec)
        needs_correction = self._is_outdated(first) if first else self.store.find(corrected)
        return corrected if needs_correction else self._first_spec

    def _is_outdated(self, output: Output) -> bool:
        """Whether it dates from before outputs said which model they hold, and would be different today."""
        counters, is_phased = output.counters, len(self.settings.phases) > 1
        if "exported" in counters:
            return False
        if self.settings.train.mode == "finetune" or (is_phased and self.start.folder):
            return True  # only the job can tell whether rows were cut, or how the start does on the last samples
        losses: dict[Candidate, float] = {"last": counters["curve"][-1]["heldout_loss"]}
        if best := counters.get("best_heldout_loss"):
            losses["best"] = best
        if not is_phased:
            losses["start"] = counters["curve"][0]["heldout_loss"]
        if losses[model_to_export(losses, self.settings.train)] < counters["heldout_loss"]:
            return True
        return bool(missing_for_transformers_4(read_json_object(output.read_file(f"{MODEL}/config.json"))))

    @property
    def _first_spec(self) -> Spec:
        if self.settings.train.mode == "finetune":
            task = self.outputs["download"].digest(task_file(self._task))
            inputs = {self._task: task, TOKENIZER: self.outputs[TOKENIZER].digest()}
        else:
            inputs = {TOKENIZER: self.outputs["preprocess"].digest(f"{TOKENIZER}/")}
            for phase, (samples, shards) in enumerate(self._phases):
                inputs[in_phase("shards", phase)] = shards.digest()
                inputs[in_phase(HELDOUT, phase)] = samples.digest(f"{HELDOUT}/")
        return Spec("train", VERSION, deciding_settings(self.settings, self.start), inputs)

    def job(self, workers: Workers, handover: Handover) -> TrainJob | FinetuneJob:
        store, key, train = handover.store, self.spec.key, self.settings.train
        common: dict[str, Any] = {
            "store": store,
            "settings": self.settings,
            "workers": workers,
            "start": handover.start(self.start),
            "checkpoints": store.checkpoints(self.checkpoints_key),
            "folder": partial_of(store.folder("train", key)),
        }
        if not handover.shares_no_disk:  # else they are folders of another machine
            common |= {"output_dir": absolute(train.output_dir), "tensorboard_dir": absolute(train.tensorboard_dir)}
        if train.mode == "finetune":
            tokenizer = handover.files(self.outputs[TOKENIZER])[0].parent
            return FinetuneJob(tokenizer=tokenizer, task=read_task(self.outputs["download"], self._task), **common)
        return TrainJob(
            data=[PhaseData.of(samples, shards, handover.files) for samples, shards in self._phases],
            tokenizer=handover.folder(self.outputs["preprocess"], TOKENIZER),
            token_counts=handover.files(self._phases[-1][0], TOKEN_COUNTS)[0],
            **common,
        )

    @property
    def _task(self) -> str:
        return name_of_task(self.settings.evaluate.tasks[0])

    @property
    def _phases(self) -> list[tuple[Output, Output]]:
        phases = range(len(self.settings.phases))
        return [
            (self.outputs[in_phase("preprocess", each)], self.outputs[in_phase("balance", each)]) for each in phases
        ]


def absolute(folder: str | None) -> Path | None:
    return Path(folder).expanduser().absolute() if folder else None
