"""Plans how a finished run is trained on for more steps. Importing this loads no torch."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel

from bert_core.errors import UserError
from bert_core.settings import LATER_PHASES, Settings, TrainSettings

EXTENDS = "extends"
"""The training key and a checkpoint's identity hold the extension under this name."""
REWARMUP_SHARE = 0.05
"""A learning rate that had decayed rises again during this share of the added steps."""


class Extension(BaseModel, frozen=True):
    """Names the checkpoint of a finished run from which a longer run goes on."""

    checkpoints_key: str
    step: int
    rewarmup_steps: int
    """This is 0 if the checkpoint was saved before the learning rate began to decay."""

    def checkpoints_beside(self, own_checkpoints: Path) -> Path:
        """Returns the finished run's folder of checkpoints, which lies in the same store as the longer run's."""
        return own_checkpoints.with_stem(self.checkpoints_key)


def plan_extension(
    settings: Settings, *, phase_steps: Sequence[int], checkpoints_key: str, kept_steps: Iterable[int], steps: int
) -> tuple[Settings, Extension]:
    """Returns the settings of a run of `steps` steps in all, and where it starts. Only the last phase grows.

    The other arguments describe the finished run. `kept_steps` are the steps of the checkpoints that it still has.
    """
    old_steps, earlier_steps = sum(phase_steps), sum(phase_steps[:-1])
    if steps <= old_steps:
        raise UserError(f"That run has {old_steps:,} steps already. --steps counts them too, so give a larger number.")
    if not (kept := [step for step in kept_steps if step > earlier_steps]):
        raise UserError(
            "That run's checkpoints are gone, so it cannot be extended. Give its name to --init-from instead, "
            "which starts from its model with a new optimiser."
        )
    window = _steps_before_decay(settings.phases[-1].train, phase_steps[-1])
    if undecayed := [step for step in kept if step - earlier_steps in window]:
        step, rewarmup_steps = max(undecayed), 0
    else:
        step, rewarmup_steps = max(kept), math.ceil(REWARMUP_SHARE * (steps - max(kept)))

    name = ("train", *LATER_PHASES)[len(phase_steps) - 1]
    section = getattr(settings, name).model_copy(
        update={"steps": steps - earlier_steps, "tokens": None, "epochs": None}
    )
    extension = Extension(checkpoints_key=checkpoints_key, step=step, rewarmup_steps=rewarmup_steps)
    return settings.model_copy(update={name: section}), extension


def _steps_before_decay(train: TrainSettings, steps: int) -> range:
    """Returns the last steps at the constant rate. Going on from an earlier checkpoint would repeat too much."""
    if not train.constant:
        return range(0)
    warmup_end, decay_start = round(train.warmup * steps), round((train.warmup + train.constant) * steps)
    interval = max(steps // 10, train.checkpoint_every or 1)
    return range(max(warmup_end, decay_start - interval), decay_start + 1)
