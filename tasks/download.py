"""Stage 1: the corpus and the tasks come onto this machine."""

from pathlib import Path

from bert_core.errors import UserError
from bert_core.storage.manifest import Counters
from bert_core.storage.store import USES
from bert_pipeline.reports import markdown as report
from bert_pipeline.scoring import fetch_tasks
from corpus.download import Downloader
from corpus.labelled.task import write_task
from tasks.run import Run


def download(run: Run) -> None:
    plan, corpus = run.plan, run.settings.corpus

    def build(folder: Path) -> Counters:
        tasks = fetch_tasks(plan.fetched_tasks, run.store)  # first, so that a dead link shows at once
        for task in tasks:
            write_task(task, folder)
        counters: Counters = {"task_rows": {task.name: [len(task.train), len(task.dev)] for task in tasks}}
        files = Downloader(run.store, corpus, plan.sources).fetch_all()
        counters["files"] = [
            file.model_dump(include={"name", "size", "digest", "max_documents", "key"}) for file in files
        ]
        counters[USES] = {
            name: digest
            for file in files
            if file.key
            for name, digest in run.store.get("file", file.key).as_used.items()
        }
        return counters

    try:
        output = run.cached_stage(run.specs.download(), build)
    except UserError:
        run.release_pins()  # the pinned dump may be gone or broken, and the next run should look anew
        raise
    run.describe("download", report.download(output.counters))
