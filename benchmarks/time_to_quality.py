"""How soon `modern-tiny` reaches the held-out loss that a BERT of its size has after 20 minutes under `Trainer`.

    python benchmarks/time_to_quality.py --data DIR [--json] [--minutes N] [--peer-rates X ...]

Both sides have the same text, tokenizer, threads and held-out masks, and both finish their schedules.
Of several rates, the peer's best counts. The ratio is its seconds over ours.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import transformers
from common import argument_parser, report, result
from tiny_runs import RECIPE, Outcome, TinyRuns
from trainer_peer import train_with_trainer

from bert_core.settings import TrainSettings
from bert_core.settings.options import resolve_settings
from training.data.loader import SampleStream
from training.jobs import Start
from training.model.build import pretraining_model

TUNED_PEER_RATE = 2e-3
FIRST_TOKENS, GROWTH = 100_000, 1.25


class ScheduleByClock(transformers.TrainerCallback):
    """Linear warm-up and decay that end with the time, however many steps fit in it."""

    def __init__(self, train: TrainSettings, seconds: float) -> None:
        self.train = train
        self.seconds = seconds

    def on_train_begin(self, *arguments: Any, **options: Any) -> None:
        self.started = time.perf_counter()

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **options: Any) -> None:
        spent, warmup = (time.perf_counter() - self.started) / self.seconds, self.train.warmup
        for group in options["optimizer"].param_groups:
            group["lr"] = self.train.learning_rate * max(0, min(spent / warmup, (1 - spent) / (1 - warmup)))
        control.should_training_stop = spent >= 1


def their_run(runs: TinyRuns, rate: float, seconds: float) -> Outcome:
    size = resolve_settings(RECIPE).model
    values = ["samples.objective=mlm", f"model.layers={size.layers}", f"model.hidden_size={size.hidden_size}"]
    settings = resolve_settings("bert-tiny", [*values, f"train.learning_rate={rate}"], steps=10**7)
    model, stream = pretraining_model(settings, runs.tokenizer, Start()), SampleStream(runs.data.shards, 0)
    schedule = ScheduleByClock(settings.train, seconds)
    train_with_trainer(model, stream.take(0, stream.rows), runs.tokenizer, settings.train, [schedule])
    outcome = Outcome(seconds=time.perf_counter() - schedule.started, heldout_loss=runs.heldout_loss(model))
    print(f"BERT at a rate of {rate}: {outcome}", file=sys.stderr)
    return outcome


def our_run(runs: TinyRuns, theirs: Outcome) -> Outcome:
    """The first of ever longer runs that is as good."""
    tokens = float(FIRST_TOKENS)
    while True:
        ours = runs.run(f"train.tokens={round(tokens)}", "train.precision=fp32")  # as the peer has
        print(f"{RECIPE} on {round(tokens):,} tokens: {ours}", file=sys.stderr)
        if ours.heldout_loss <= theirs.heldout_loss:
            return ours
        if ours.seconds > theirs.seconds:
            sys.exit(f"{RECIPE} did not reach {theirs.heldout_loss:.3f} in the peer's time.")
        tokens *= GROWTH


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--peer-rates", type=float, nargs="+", default=[TUNED_PEER_RATE], metavar="X")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = TinyRuns(options.data, Path(folder))
        theirs = min(their_run(runs, rate, 60 * options.minutes) for rate in options.peer_rates)
        ours = our_run(runs, theirs)
    figures = {"ratio": round(theirs.seconds / ours.seconds, 2), "heldout_loss": round(theirs.heldout_loss, 3)}
    report([result("time-to-loss", "transformers", ours.seconds, theirs.seconds, "s") | figures], options.json)


if __name__ == "__main__":
    main()
