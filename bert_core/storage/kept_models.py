"""Finds the fine-tuned models in the output of an evaluation."""

from pathlib import Path

from bert_core.storage.store import Output

KEPT_MODELS = "models"


def kept_tasks(scores: Output) -> list[str]:
    """Lists the tasks whose model the evaluation has kept."""
    return [task for task in scores.counters if scores.entries(f"{KEPT_MODELS}/{task}/")]


def kept_model(scores: Output, task: str) -> Path:
    """Returns the folder of a task's model, once it is on this machine and verified."""
    return scores.read_folder(f"{KEPT_MODELS}/{task}")


def kept_models(scores: Output) -> dict[str, Path]:
    return {task: kept_model(scores, task) for task in kept_tasks(scores)}
