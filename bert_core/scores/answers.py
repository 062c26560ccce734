"""Stores each seed's answer for each dev row in an output, so that any two models can be compared later."""

from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from bert_core.files import write_text
from bert_core.results.scores import RANKING_METRICS, Gain, ScoresByTask, TaskScores, parse_scores
from bert_core.scores.bootstrap import Side, compare
from bert_core.scores.metrics import METRICS
from bert_core.storage.manifest import require_known_version
from bert_core.storage.store import Output

FORMAT_VERSION = 1

ByRow = list[int | float] | list[list[int | float]]


class Answers(BaseModel):
    """The answers are numbers, with none of the task's text. For entities, `metrics.entity_f1` says what they count."""

    format_version: int = FORMAT_VERSION
    dev: str = Field(description="The digest of the dev rows. Answers can be paired only if it is the same.")
    metric: str = Field(description="The task's main metric.")
    labels: ByRow
    seeds: list[ByRow] = Field(description="Each seed's answers, row by row.")

    @classmethod
    def find(cls, output: Output, task: str, split: str = "dev") -> Self | None:
        if not output.entries(_path(task, split)):
            return None
        file = output.read(_path(task, split))[0]
        answers = cls.model_validate_json(file.read_bytes())
        require_known_version(answers.format_version, FORMAT_VERSION, file)
        return answers

    @property
    def side(self) -> Side:
        """A search is not fine-tuned, so it depends on no seed."""
        return Side(np.array(self.seeds), is_fixed=self.metric in RANKING_METRICS)

    def write(self, folder: Path, task: str, split: str) -> None:
        write_text(folder / _path(task, split), self.model_dump_json())


def compare_outputs(ours: Output, theirs: Output, task: str, split: str = "dev") -> Gain | None:
    """Returns our gain over theirs on the task's main metric.

    Each output is of an evaluation, or of training in fine-tuning mode. There is no result if one of them has no
    answers for the task, or if they were scored on different rows.
    """
    first, second = Answers.find(ours, task, split), Answers.find(theirs, task, split)
    if not first or not second or (first.dev, first.metric) != (second.dev, second.metric):
        return None
    return compare(METRICS[first.metric], first.side, second.side, np.array(first.labels))


def baseline_scores(ours: Output, baseline: Output) -> ScoresByTask:
    """Returns the baseline's scores by task, each with our `gain` over it."""

    def with_gain(task: str, scores: TaskScores, split: str = "dev") -> TaskScores:
        test = {"test": with_gain(task, scores.test, "test")} if scores.test else {}
        return scores.model_copy(update={"gain": compare_outputs(ours, baseline, task, split), **test})

    return {task: with_gain(task, scores) for task, scores in parse_scores(baseline.counters).items()}


def _path(task: str, split: str) -> str:
    return f"answers/{task}.json" if split == "dev" else f"answers/{task}.{split}.json"
