"""Stage 1: the corpus and MRPC come onto this machine."""

from pathlib import Path

from bert_core.errors import UserError
from bert_core.manifest import Counters
from bert_core.store import USES
from corpus.download import Downloader
from corpus.mrpc import MRPC
from corpus.mrpc_download import fetch_mrpc, public_origins, write_task
from tasks import report
from tasks.run import Run


def download(run: Run) -> None:
    plan, corpus = run.plan, run.settings.corpus

    def build(folder: Path) -> Counters:
        counters: Counters = {}
        if plan.task == MRPC:  # first, so that a dead link shows before hours of downloading
            mrpc = plan.given_mrpc or fetch_mrpc(run.store, public_origins())
            write_task(mrpc, folder)
            counters["mrpc_pairs"] = [len(mrpc.train), len(mrpc.dev)]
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
