"""The held-out loss of `modern-tiny` after equal processor time, from a starting point and with one thing changed.

    python benchmarks/tune_tiny.py --data DIR [--json] [--seconds N] [--seeds N] [CHANGE ...]

A CHANGE is section.key=value, several of those joined by commas, or `ramp`, for half, once and twice the batch in turn.
"""

import json
import sys
import tempfile
from pathlib import Path

from common import argument_parser
from tiny_runs import RECIPE, TinyRuns

from bert_core.settings.options import resolve_settings

START = "model.frequency_bias=true"
"""Over the recipe, which is the best of the runs below."""
CHANGES = [
    "",
    "model.local_attention=128",
    "model.init_std=0.02",
    "model.frequency_bias=false",
    "train.learning_rate=1.5e-3",
    "train.learning_rate=6e-3",
    "train.mask_rate=0.15",
    "train.mask_rate=0.45",
    "train.batch_size=32",
    "ramp",
    "train.optimizer=muon",
    "train.optimizer=muon,train.learning_rate=1.5e-3",
]
PROBE_TOKENS = 60_000


def overrides(change: str, tokens: float) -> list[str]:
    if change != "ramp":
        return [f"train.tokens={round(tokens)}", *change.split(",")]
    # Three phases that make up the recipe's one schedule: rising, level and falling.
    train = resolve_settings(RECIPE).train
    level = train.warmup + train.constant
    phases = {
        "train": (level / 2, train.batch_size // 2, 2 * train.warmup / level, 1 - 2 * train.warmup / level),
        "phase2": (level / 2, train.batch_size, 0, 1),
        "phase3": (1 - level, 2 * train.batch_size, 0, 0),
    }
    return [
        f"{phase}.{key}={value}"
        for phase, (share, *rest) in phases.items()
        for key, value in zip(
            ("tokens", "batch_size", "warmup", "constant"), (round(share * tokens), *rest), strict=True
        )
    ]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=100)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("changes", nargs="*", metavar="CHANGE", default=CHANGES)
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        runs = TinyRuns(options.data, Path(folder))
        for change in options.changes:
            tokens = (
                PROBE_TOKENS * options.seconds / runs.run(START, *overrides(change, PROBE_TOKENS)).processor_seconds
            )
            outcomes = [
                runs.run(START, *overrides(change, tokens), f"train.seed={seed}") for seed in range(options.seeds)
            ]
            losses = [round(outcome.heldout_loss, 3) for outcome in outcomes]
            seconds = [round(outcome.processor_seconds) for outcome in outcomes]
            results.append({"change": change, "tokens": round(tokens), "heldout_loss": losses, "seconds": seconds})
            print(
                f"{change or START}: {losses} after {seconds} s", file=sys.stderr if options.json else None, flush=True
            )
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
