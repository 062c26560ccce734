"""Stage 1 brings the corpus and the labelled tasks into the store."""

from pathlib import Path

from prefect import task

from bert_core.errors import UserError
from bert_core.results.data import DownloadCounts, DownloadedFile
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Store
from bert_pipeline.evaluation import fetch_tasks
from bert_pipeline.plan import keys
from bert_pipeline.plan.plan import Plan
from bert_pipeline.reports import stage_reports
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Corpus
from corpus.download import Downloader
from corpus.labelled.task import write_task
from tasks.runtime.artifacts import describe
from tasks.runtime.stage import retried, stage


@task(**retried())
@stage
def download(plan: Plan) -> Corpus:
    """Downloads the corpus and the labelled tasks. Local files are read where they lie."""
    session = current_session()
    try:
        output = session.build(keys.download(plan), "download", lambda folder: _fetch(plan, session.store, folder))
    except UserError:
        if session.recorder:  # The pinned dump may be gone or broken, so the next run should look for another.
            session.recorder.release_pins()
        raise
    if plan.settings.is_finetuning and plan.tokenizer:  # No later data stage notes it, and a backup needs it.
        session.note_output("tokenizer", plan.tokenizer.manifest.key)
    describe("download", stage_reports.download(DownloadCounts.model_validate(output.counters)))
    return keys.corpus_in(output, plan, session.store)


def _fetch(plan: Plan, store: Store, folder: Path) -> Counters:
    tasks = fetch_tasks(plan.downloaded_tasks, store)  # These come first, so that a dead link shows at once.
    for labelled in tasks:
        write_task(labelled, folder)
    files = Downloader(store, plan.settings.corpus, plan.sources).fetch_all()
    stored = [store.get("file", file.key) for file in files if file.key]
    return DownloadCounts(
        task_rows={each.name: [len(each.train), len(each.dev)] for each in tasks},
        files=[DownloadedFile.model_validate(file, from_attributes=True) for file in files],
        uses={name: digest for output in stored for name, digest in output.as_used.items()},
    ).model_dump()
