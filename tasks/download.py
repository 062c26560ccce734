"""Stage 1: the corpus and MRPC come onto this machine."""

from pathlib import Path

from bert_core.errors import UserError
from bert_core.files import json_digest
from bert_core.manifest import Counters
from bert_core.store import USES, Output, Spec
from corpus.download import FILE, Downloader
from corpus.mrpc import MRPC
from corpus.mrpc_download import fetch_mrpc, public_origins, write_task
from corpus.sources.files import CorpusFile
from tasks import report
from tasks.run import Run

VERSION = 1


def download(run: Run) -> None:
    plan, corpus = run.plan, run.settings.corpus
    inputs = {"sources": json_digest([source.identity for source in plan.sources])}
    if plan.task == MRPC:
        inputs[MRPC] = json_digest(plan.given_mrpc.model_dump()) if plan.given_mrpc else "public"
    cap = {"max_documents": corpus.max_documents, "text_field": corpus.text_field} if corpus.max_documents else {}
    spec = Spec("download", VERSION, cap, inputs)

    def build(folder: Path) -> Counters:
        counters: Counters = {}
        if plan.task == MRPC:  # first, so that a dead link shows before hours of downloading
            mrpc = plan.given_mrpc or fetch_mrpc(run.store, public_origins())
            write_task(mrpc, folder)
            counters["mrpc_pairs"] = [len(mrpc.train), len(mrpc.dev)]
        counters["files"] = [
            file.model_dump(exclude={"path", "stored"}) | {"key": file.path.parent.name if file.stored else None}
            for file in Downloader(run.store, corpus, plan.sources).fetch_all()
        ]
        return counters | {USES: [f"file/{file['key']}" for file in counters["files"] if file["key"]]}

    try:
        output = run.cached_stage(spec, build)
    except UserError:
        run.release_pins()  # the pinned dump may be gone or broken, and the next run should look anew
        raise
    run.describe("download", report.download(output.counters))


def corpus_files(run: Run, download: Output) -> list[CorpusFile]:
    """Paths are not keyed, so the user's own files are looked for where this run found them."""
    return [
        CorpusFile(
            name=source.location,
            path=run.store.folder("file", file["key"]) / FILE if file["key"] else Path(source.location),
            sha256=file["sha256"],
            size=file["size"],
            max_documents=file["max_documents"],
            stored=bool(file["key"]),
        )
        for source, file in zip(run.plan.sources, download.counters["files"], strict=False)  # a cap leaves some out
    ]
