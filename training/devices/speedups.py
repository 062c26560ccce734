"""Decides which of the optional speed-ups a run uses. `benchmarks/gpu.py` times each of them on a given card."""

import torch

from bert_core.events import warn
from bert_core.settings import Precision, Speedup, TrainSettings

DEFAULT_SPEEDUPS: frozenset[Speedup] = frozenset({"large-micro-batches", "attention-dropout"})
"""These only take work away. Each of the others could be slower on some card, and has been measured on none."""


def asked_speedups(train: TrainSettings) -> frozenset[Speedup]:
    return DEFAULT_SPEEDUPS if train.speedups is None else frozenset(train.speedups)


def possible_speedups(
    train: TrainSettings, precision: Precision, device: torch.device, *, pools_by_mean: bool = False
) -> frozenset[Speedup]:
    """Returns the speed-ups that were asked for, and leaves out, with a warning, those that the run cannot use."""
    asked = asked_speedups(train)
    obstacles: list[tuple[set[Speedup], bool, str]] = [
        ({"cuda-graphs"}, device.type != "cuda", "without an NVIDIA GPU"),
        ({"cuda-graphs"}, pools_by_mean, "for a classifier that pools by the mean"),
        ({"cuda-graphs"}, "less-filler" in asked, "together with less-filler"),
        ({"cuda-graphs", "joined-layers"}, train.zero_stage > 0, "with train.zero_stage"),
        ({"cuda-graphs", "joined-layers"}, train.activation_checkpointing, "with train.activation_checkpointing"),
        ({"fused-projections", "less-filler"}, precision == "fp8", "in fp8"),
    ]
    for speedups, is_present, obstacle in obstacles:
        for speedup in sorted(speedups & asked) if is_present else []:
            warn(f"The speed-up {speedup} does not work {obstacle}, so it is left out.")
            asked -= {speedup}
    return asked
