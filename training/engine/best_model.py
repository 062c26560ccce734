"""Chooses which of a pre-training run's models is exported. Importing this loads no torch."""

from typing import Literal

from bert_core.settings import TrainSettings

Candidate = Literal["last", "best", "start"]

RISE = 1.02
"""A held-out loss above its lowest by this factor is more than noise."""


def model_to_export(losses: dict[Candidate, float], train: TrainSettings) -> Candidate:
    """Chooses the last model unless another one beats it. All `losses` must be on the same held-out samples."""
    if train.export == "last":
        return "last"
    lowest = min(losses, key=losses.__getitem__)
    margin = 1 if train.export == "best" else RISE
    return lowest if losses["last"] > margin * losses[lowest] else "last"
