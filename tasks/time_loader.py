"""With `train.mode=loader`, this task takes the place of training. It times the data loader with no model behind it."""

import time

from prefect import task

from bert_core.results.training import LoaderTiming
from bert_core.settings import TrainSettings
from bert_pipeline.reports import stage_reports
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Shards
from tasks.runtime.artifacts import describe
from tasks.runtime.stage import retried


@task(**retried())
def time_loader(shards: Shards, settings: TrainSettings) -> LoaderTiming:
    """Measures the loader's speed and padding on the first phase's shards. A measurement is never cached."""
    from training.data import loader_timing  # This imports torch, which a cached run does without.

    session, started, first = current_session(), time.monotonic(), shards.phases[0]
    session.ray.close()  # Ray would compete for the cores.
    timing = loader_timing.time_loader(first.read()[0].parent, shards.samples.tokenizer, settings)
    session.note_stage("train", time.monotonic() - started, str(first.folder), cached=False)
    describe("train", stage_reports.loader(timing))
    return timing
