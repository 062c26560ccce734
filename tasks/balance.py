"""Stage 3 shuffles the samples into shards of equal size."""

from pathlib import Path

from prefect import task

from bert_core.cluster.inputs import Input
from bert_core.results.data import BalanceCounts, parse_samples
from bert_core.settings import BalanceSettings, Settings
from bert_core.storage.record import in_phase
from bert_core.storage.store import Output
from bert_pipeline.emit_shards import emit_shards
from bert_pipeline.plan import keys
from bert_pipeline.reports import stage_reports
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Samples, Shards
from corpus.balance import BalanceJob
from corpus.shards import TRAIN
from tasks.runtime.artifacts import describe
from tasks.runtime.stage import retried, stage

RAY_FROM_TOKENS = 200_000_000
"""For fewer tokens, starting Ray takes longer than it saves."""


@task(**retried())
@stage
def balance(samples: Samples, settings: Settings) -> Shards:
    """Shuffles each phase's samples into equal shards, and converts those if `balance.emit` names a format."""
    phases, emitted = [], []
    for phase, output in enumerate(samples.phases):
        phases.append(_make_shards(output, settings.balance, phase))
        if settings.balance.emit:
            emitted.append(emit_shards(output, phases[-1], settings.phases[phase], phase))
    return Shards.of(phases, samples, emitted[0] if emitted else None)


def _make_shards(samples: Output, settings: BalanceSettings, phase: int) -> Output:
    session, tokens = current_session(), parse_samples(samples.counters).train_tokens
    spec = keys.balance_for_run(
        samples, settings, session.recorder.record if session.recorder else None, session.workspace
    )

    def make_job(folder: Path) -> BalanceJob:
        return BalanceJob(
            parts=Input.of(samples, TRAIN),
            tokens=tokens,
            settings=settings,
            folder=folder,
            draws_from_all_parts=spec.version == keys.FIRST_SHUFFLE,
        )

    shards = session.run_job(
        spec, in_phase("balance", phase), make_job, is_large=tokens >= RAY_FROM_TOKENS, resume=True
    )
    describe("balance", stage_reports.balance(BalanceCounts.model_validate(shards.counters)), phase)
    return shards
