"""Decides how many GPUs a run takes when the user does not say: as many as its work keeps busy."""

from collections.abc import Sequence

from bert_core.hardware.devices import Workers
from bert_core.settings import Settings
from bert_pipeline.plan.start_model import planned_shape
from training.jobs import Start
from training.model.costs import RunSize

FLOPS_PER_GPU = 1e16
"""An A100 does this in about 90 seconds. With less work, one more worker takes longer to start than it saves."""


def worth_starting(available: Workers, settings: Settings, start: Start, data: Sequence[tuple[int, int]]) -> Workers:
    """Returns the workers that the run should take. `data` holds each phase's number of rows and of tokens.

    A run that names its workers, is elastic or is sharded takes all that are available.
    """
    train = settings.train
    if available.device == "cpu" or train.workers or train.min_workers or train.zero_stage:
        return available
    flops = RunSize.of(settings, data).flops(planned_shape(settings, start, settings.tokenizer.vocab_size))
    return available._replace(number=max(1, min(available.number, int(flops / FLOPS_PER_GPU))))
