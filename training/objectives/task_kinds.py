"""Says which objective learns each kind of labelled task."""

from training.objectives.classes import Classification, MultiLabel, Regression
from training.objectives.fine_tuning import FineTuning
from training.objectives.tags import Tagging

OBJECTIVE_OF_TASK_KIND: dict[str, type[FineTuning]] = {
    "classes": Classification,
    "labels": MultiLabel,
    "score": Regression,
    "tags": Tagging,
}
