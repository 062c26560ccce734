"""Times how soon `modern-tiny` reaches the held-out loss of a BERT of its size after 20 minutes under `Trainer`.

    python benchmarks/time_to_quality.py --data DIR [--json] [--minutes N] [--peer-rates X ...]

Both sides have the same text, tokenizer, threads and held-out masks, and both finish their schedules.
Ours is the first of ever longer runs that is as good, and the ratio is the peer's seconds over ours.
The peer has batches of 32, dropout 0.1, 15% masked and a tenth of warm-up. Of several rates, its best counts.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from common import argument_parser, report, result, wikipedia_files
from data_stages import run_stages
from trainer_peer import train_with_trainer

from bert_core.cluster.inputs import Input
from bert_core.hardware.devices import Workers
from bert_core.settings import TrainSettings
from bert_core.settings.options import resolve_settings
from bert_core.storage.store import Store
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER
from training.data.loader import SampleStream
from training.engine.ranks import Ranks
from training.jobs import PhaseData, Start, TrainJob
from training.model.build import pretraining_model
from training.objectives.masked_lm import MaskedLM, pretraining_runner

RECIPE = "modern-tiny"
SAME_WORK = ["train.precision=fp32", "train.detect_repeats=false"]
TUNED_PEER_RATE = 2e-3
"""This gave a lower loss than 1e-3 or 4e-3, in runs of 723 steps."""
FIRST_TOKENS, GROWTH = 100_000, 1.25
ALONE = Ranks(torch.device("cpu"))


class Outcome(NamedTuple):
    heldout_loss: float
    seconds: float


def prepared_job(data: Path, folder: Path) -> TrainJob:
    settings = resolve_settings(RECIPE)
    samples, shards = run_stages(wikipedia_files(data), None, Store(folder), settings)
    return TrainJob(
        settings=settings,
        workers=Workers(1),
        data=[PhaseData.of(samples, shards)],
        tokenizer=Input.of(samples, TOKENIZER),
        token_counts=Input.of(samples, TOKEN_COUNTS),
        checkpoints=folder,
        folder=folder,
    )


class ScheduleByClock(transformers.TrainerCallback):
    """Warms the rate up and decays it linearly over a given time, however many steps fit in it."""

    def __init__(self, train: TrainSettings, seconds: float) -> None:
        self.train = train
        self.seconds = seconds

    def on_train_begin(self, *arguments: Any, **options: Any) -> None:
        self.started = time.perf_counter()

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **options: Any) -> None:
        spent, warmup = (time.perf_counter() - self.started) / self.seconds, self.train.warmup
        for group in options["optimizer"].param_groups:
            group["lr"] = self.train.peak_rate * max(0, min(spent / warmup, (1 - spent) / (1 - warmup)))
        control.should_training_stop = spent >= 1


def their_run(job: TrainJob, rate: float, seconds: float) -> Outcome:
    size = resolve_settings(RECIPE).model
    values = ["samples.objective=mlm", f"model.layers={size.layers}", f"model.hidden_size={size.hidden_size}"]
    settings = resolve_settings("bert-tiny", [*values, f"train.learning_rate={rate}"], steps=10**7)
    tokenizer, stream = job.tokenizer.read(), SampleStream(job.data[0].shards.files(), 0)
    model = pretraining_model(settings, tokenizer, Start())
    schedule = ScheduleByClock(settings.train, seconds)
    train_with_trainer(model, stream.take(0, stream.rows), tokenizer, settings.train, [schedule])
    seconds = time.perf_counter() - schedule.started
    runner, *_ = pretraining_runner(model, job.settings.train, ALONE)
    outcome = Outcome(MaskedLM(job, ALONE).heldouts[0].scores(runner).heldout_loss, seconds)
    print(f"BERT at a rate of {rate}: {outcome}", file=sys.stderr)
    return outcome


def our_run(job: TrainJob, theirs: Outcome) -> Outcome:
    tokens = float(FIRST_TOKENS)
    while True:
        settings = resolve_settings(RECIPE, [f"train.tokens={round(tokens)}", *SAME_WORK])
        objective = MaskedLM(job.model_copy(update={"settings": settings}), ALONE)
        started = time.perf_counter()
        for _ in objective.runner.steps(objective.phases[0]):
            pass
        seconds = time.perf_counter() - started
        ours = Outcome(objective.heldouts[0].scores(objective.runner).heldout_loss, seconds)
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
        job = prepared_job(options.data, Path(folder))
        theirs = min(their_run(job, rate, 60 * options.minutes) for rate in options.peer_rates)
        ours = our_run(job, theirs)
    figures = {"ratio": round(theirs.seconds / ours.seconds, 2), "heldout_loss": round(theirs.heldout_loss, 3)}
    report([result("time-to-loss", "transformers", ours.seconds, theirs.seconds, "s") | figures], options.json)


if __name__ == "__main__":
    main()
