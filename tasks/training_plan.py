"""The training stage's key and its job, from the earlier stages' outputs. The flow and torchrun both ask here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bert_core.hardware import Workers
from bert_core.record import in_phase
from bert_core.settings import Settings, name_of_task
from bert_core.store import Output, Spec, partial_of
from corpus.evaluation.task import read_task, task_file
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER
from corpus.shards import HELDOUT
from tasks.handover import Handover
from training.jobs import FinetuneJob, PhaseData, Start, TrainJob, deciding_settings

VERSION = 1


@dataclass(frozen=True)
class TrainingPlan:
    settings: Settings
    start: Start
    outputs: dict[str, Output]
    """By the names in a run's record."""

    @property
    def spec(self) -> Spec:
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
            "checkpoints": store.checkpoints(key),
            "folder": partial_of(store.folder("train", key)),
        }
        if not handover.is_apart:  # else they are folders of another machine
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
