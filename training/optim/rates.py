"""The learning rates that suit a pre-trained model of a given width. Importing this loads no torch."""

NARROW, BASE = 128, 768
"""These are the widths of BERT-Tiny and of BERT-base."""
EMBEDDERS_RATE = 2e-5
"""A model that is an embedder already is trained on at this rate, whatever its width."""


def fine_tuning_rate(width: int) -> float:
    if width <= NARROW:
        return 3e-4
    return 1e-4 if width <= 512 else 3e-5


def adapting_rate(width: int) -> float:
    """Falls as a power of the width, from 1e-3 for BERT-Tiny through the usual 5e-5 for a base-size model."""
    return float(f"{5e-5 * (BASE / max(width, NARROW)) ** (5 / 3):.0e}")
