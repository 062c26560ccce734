"""The kinds of outputs in the store, and how the backup and `gc` treat each. A new kind needs a row here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    is_collected: bool = True
    """`gc` frees an output of this kind when no kept run needs it."""
    is_irreplaceable: bool = False
    """Building it again is expensive or gives other bytes, so it is backed up, and a damaged one is set aside."""
    is_part: bool = False
    """It is a piece of the corpus. No run's record names it, so `gc` traces it from the run's sources."""


KINDS = {
    # Each part is made from the parts above it, and `gc` traces them in this order.
    "file": Kind(is_part=True),
    "pieces": Kind(is_part=True),
    "text": Kind(is_part=True),
    "tokens": Kind(is_part=True),
    "minhash": Kind(is_part=True),
    "overlap": Kind(is_part=True),
    # Tasks and tokenizers are small, and cannot always be made again.
    "task": Kind(is_collected=False),
    "tokenizer": Kind(is_collected=False, is_irreplaceable=True),
    "download": Kind(),
    "preprocess": Kind(),
    "balance": Kind(),
    "emit": Kind(),
    "train": Kind(is_irreplaceable=True),
    "evaluate": Kind(is_irreplaceable=True),
    "rescore": Kind(),
    "model": Kind(),
}

COLLECTED = tuple(name for name, kind in KINDS.items() if kind.is_collected)
IRREPLACEABLE = tuple(name for name, kind in KINDS.items() if kind.is_irreplaceable)
PARTS = tuple(name for name, kind in KINDS.items() if kind.is_part)
RESULT_KINDS = tuple(name for name in IRREPLACEABLE if name in COLLECTED)
"""`gc` frees a run's outputs of these kinds only after it has read them back from a backup."""
