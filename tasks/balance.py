"""Stage 3: samples become shuffled shards of equal size."""

from pathlib import Path

from bert_core.manifest import Counters
from bert_core.store import Spec
from corpus import balance as work
from corpus.shards import TRAIN
from tasks import report
from tasks.run import Run, in_phase

VERSION = 1
RAY_FROM_TOKENS = 200_000_000
"""Below this, starting Ray takes longer than it saves."""


def balance(run: Run) -> None:
    for phase in range(len(run.settings.phases)):
        _make_shards(run, phase)


def _make_shards(run: Run, phase: int) -> None:
    samples, settings = run.outputs[in_phase("preprocess", phase)], run.settings.balance

    def build(folder: Path) -> Counters:
        tokens = samples.counters["train_tokens"]
        job = work.BalanceJob(parts=samples.read(f"{TRAIN}/"), tokens=tokens, settings=settings, folder=folder)
        return run.work(work.balance, job, is_large=tokens >= RAY_FROM_TOKENS)

    spec = Spec("balance", VERSION, settings.keyed(), {"samples": samples.digest(f"{TRAIN}/")})
    run.describe("balance", report.balance(run.cached_stage(spec, build, resume=True, phase=phase).counters), phase)
