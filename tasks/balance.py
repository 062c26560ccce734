"""Stage 3: samples become shuffled shards of equal size."""

from pathlib import Path

from bert_core.manifest import Counters
from bert_core.store import Spec
from corpus import balance as work
from corpus.preprocess import TRAIN
from tasks import report
from tasks.run import Run

VERSION = 1


def balance(run: Run) -> None:
    samples, settings = run.outputs["preprocess"], run.settings.balance

    def build(folder: Path) -> Counters:
        return work.balance(samples.read(f"{TRAIN}/"), samples.counters["train_tokens"], settings, folder)

    spec = Spec("balance", VERSION, settings.keyed(), {"samples": samples.digest(f"{TRAIN}/")})
    run.describe("balance", report.balance(run.cached_stage(spec, build).counters))
