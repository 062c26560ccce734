"""What training a model costs, in operations, from its config alone."""

from typing import Any

import numpy as np

from training.model.encoder import ARCHITECTURES
from training.model.sizes import weights_at_work


def training_flops(config: Any, lengths: np.ndarray, mask_rate: float) -> float:
    """Forward and backward, on real tokens, with the head on the masked ones. Recomputing is not counted."""
    width, tokens = config.hidden_size, float(lengths.sum())
    reaches = ARCHITECTURES[config.model_type].reaches(config)
    pairs = sum(
        reaches.count(reach) * float(lengths @ (lengths if reach is None else np.minimum(lengths, 2 * reach + 1)))
        for reach in set(reaches)
    )
    return float(6 * weights_at_work(config, mask_rate) * tokens + 12 * width * pairs)
