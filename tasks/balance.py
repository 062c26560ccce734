"""Stage 3: samples become shuffled shards of equal size."""

from pathlib import Path

from bert_core.storage.record import in_phase
from bert_pipeline.reports import markdown as report
from corpus.balance import BalanceJob
from corpus.shards import TRAIN
from tasks.emit import emit
from tasks.run import Run

RAY_FROM_TOKENS = 200_000_000
"""Below this, starting Ray takes longer than it saves."""


def balance(run: Run) -> None:
    if run.settings.train.mode == "finetune":
        return
    for phase in range(len(run.settings.phases)):
        _make_shards(run, phase)
        if run.settings.balance.emit:
            emit(run, run.settings.balance.emit, phase)


def _make_shards(run: Run, phase: int) -> None:
    samples, settings = run.outputs[in_phase("preprocess", phase)], run.settings.balance
    tokens = samples.counters["train_tokens"]

    def job(folder: Path) -> BalanceJob:
        return BalanceJob(
            parts=run.handover.files(samples, f"{TRAIN}/"), tokens=tokens, settings=settings, folder=folder
        )

    spec = run.specs.balance(phase)
    shards = run.job_stage(
        spec, "corpus.balance:balance", job, is_large=tokens >= RAY_FROM_TOKENS, resume=True, phase=phase
    )
    run.describe("balance", report.balance(shards.counters), phase)
