"""`results.json`: a run's figures in one file, which outlasts the outputs that they came from."""

import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from bert_core.hub import is_path
from bert_core.scores.wording import main_metric, main_metric_name, seeds_with_one_answer, standing
from bert_core.settings import name_of_model
from bert_core.storage.manifest import Counters, require_known_version
from bert_core.storage.record import RESULTS, RunRecord
from bert_core.storage.store import Store

FORMAT_VERSION = 1
LIBRARIES = ("bert-pipeline", "torch", "transformers", "tokenizers", "ray", "prefect")
EQUAL_LOSSES = 0.02
GIVEN = ("model.init_from", "model.config", "tokenizer.source", "tokenizer.new_words")


class Results(BaseModel):
    format_version: int = FORMAT_VERSION
    run: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    """Digests, by the names of the corpus's files, the tasks and the models."""
    data: Counters
    train: Counters
    tasks: Counters
    baselines: Counters = {}
    gate: str | None = None
    """What became of a nightly run's model."""
    seconds: dict[str, float] = {}
    """Of the stages that this run did not find done."""
    versions: dict[str, str] = {}

    @classmethod
    def of(cls, record: RunRecord, store: Store) -> Self:
        download, data, train, scores = (
            store.counters(kind, record.outputs.get(kind)) for kind in ("download", "preprocess", "train", "evaluate")
        )
        settings: dict[str, Any] = {}
        for section, values in record.settings.items():
            is_section = isinstance(values, dict)
            settings |= {f"{section}.{key}": each for key, each in values.items()} if is_section else {section: values}
        return cls(
            run=record.name,
            settings=settings,
            inputs={file["name"]: file["digest"] for file in download.get("files", [])},
            data=data,
            train=train,
            tasks=scores or train.get("tasks", {}),
        )

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        with suppress(FileNotFoundError, ValueError):
            results = cls.model_validate_json((folder / RESULTS).read_bytes())
            require_known_version(results.format_version, FORMAT_VERSION, folder / RESULTS)
            return results
        return None

    @property
    def is_pretrained(self) -> bool:
        return "heldout_loss" in self.train

    @property
    def settings_in_effect(self) -> dict[str, Any]:
        """Without those that a given model or tokenizer overrules."""
        start, config, tokenizer = map(self.settings.get, ("model.init_from", "model.config", "tokenizer.source"))
        overruled = ("model.",) * bool(start or config) + ("tokenizer.",) * bool(start or tokenizer)
        return {name: each for name, each in self.settings.items() if name in GIVEN or not name.startswith(overruled)}

    @property
    def start(self) -> Counters:
        """The held-out scores before the first step. If a later phase has other samples, only the loss is known."""
        if len(self.train.get("phases", [])) < 2:
            return dict(self.train["curve"][0])
        return {"heldout_loss": self.train.get("start_heldout_loss")}

    @property
    def verdict(self) -> str:
        """One sentence, which leads with the tasks' results, since they are what the model is for."""
        parts = [self._on_task(task) for task in self.tasks]
        if self.is_pretrained:
            parts.append(self._on_language())
        sentence = "; ".join(parts)
        return f"{sentence[:1].upper()}{sentence[1:]}."

    def _on_language(self) -> str:
        loss, by_frequency = self.train["heldout_loss"], self.train["unigram_loss"]
        start = self.start.get("heldout_loss")
        # A falling loss says nothing about a task, so beside a task's result it is given without praise.
        learned = "the" if self.tasks else "the model learned: its"
        if self.train.get("exported") == "start":
            return f"training did not help, so the starting model was exported, with its held-out loss of {loss:.2f}"
        if loss >= by_frequency:
            subject = "the language model" if self.tasks else "the model"
            return (
                f"{subject} has not learned: its held-out loss is {loss:.2f}, and word frequency's {by_frequency:.2f}"
            )
        if start is None:
            return f"{learned} held-out loss is {loss:.2f}, and word frequency's {by_frequency:.2f}"
        if abs(loss - start) < EQUAL_LOSSES:
            return f"training changed little: the held-out loss stayed near {start:.2f}"
        if loss > start:
            return f"training did not help: the held-out loss went from {start:.2f} to {loss:.2f}"
        return f"{learned} held-out loss fell from {start:.2f} to {loss:.2f}"

    def _on_task(self, task: str) -> str:
        scores = self.tasks[task]
        metric, stuck, seeds = main_metric(scores), seeds_with_one_answer(scores), len(scores["seeds"])
        result = f"on the task {task}, {main_metric_name(scores)} is {scores[metric]:.3f}"
        if stuck == seeds:
            return f"{result}: the model gives one answer to every row, so it has not learned the task"
        if stuck:
            result += f", with one answer to every row from {stuck} of {seeds} seeds"
        if "gain_over_floor" not in scores:
            return f"{result}, and the majority floor's is {scores['floor'][metric]:.3f}"
        gains = [("the majority floor", scores["gain_over_floor"])]
        gains += [(model_name(name), theirs[task].get("gain")) for name, theirs in self.baselines.items()]
        return f"{result}: {' and '.join(standing(gain, other) for other, gain in gains if gain)}"


def is_on_hub(model: str) -> bool:
    return not is_path(model)


def model_name(given: str) -> str:
    """Without the user's folders, since a card is published."""
    return "the model it started from" if given == "start" else given if is_on_hub(given) else name_of_model(given)


def installed_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
