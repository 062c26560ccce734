"""Stage 2: files become samples."""

from pathlib import Path

from bert_core.events import warn
from bert_core.files import json_digest
from bert_core.manifest import Counters
from bert_core.store import Spec
from corpus import encode, extract
from corpus import preprocess as work
from corpus.sources.resolve import language_of
from tasks import report
from tasks.download import corpus_files
from tasks.run import Run

VERSION = 1
RAY_FROM_BYTES = 32 << 20
"""Below this, starting Ray takes longer than it saves."""
MAX_UNKNOWN_SHARE = 0.02


def preprocess(run: Run) -> None:
    settings, tokenizer = run.settings, run.plan.tokenizer
    files = corpus_files(run, run.outputs["download"])
    corpus_digest = json_digest([settings.corpus.text_field, [(file.sha256, file.max_documents) for file in files]])
    keyed = {
        "versions": {"text": extract.VERSION, "tokens": encode.VERSION},
        "corpus": settings.corpus.keyed() | {"language": language_of(settings.corpus)},
        "samples": settings.samples.keyed(),
        "tokenizer": tokenizer.digest() if tokenizer else settings.tokenizer.keyed(),
    }
    spec = Spec("preprocess", VERSION, keyed, {"corpus": corpus_digest})

    def build(folder: Path) -> Counters:
        job = work.PreprocessJob(
            store=run.store.root,
            folder=folder,
            settings=settings,
            files=files,
            corpus_digest=corpus_digest,
            tokenizer=tokenizer.folder if tokenizer else None,
        )
        if settings.ray_address or sum(file.size for file in files) >= RAY_FROM_BYTES:
            return dict(run.ray.call("corpus.preprocess:preprocess", job))
        return work.preprocess(job)

    counters = run.cached_stage(spec, build).counters
    run.remember("tokenizer", counters["tokenizer_key"])
    run.describe("preprocess", report.preprocess(counters))
    if (unknown := counters["unknown_tokens"] / counters["train_tokens"]) > MAX_UNKNOWN_SHARE:
        warn(f"{unknown:.0%} of the tokens are unknown to the tokenizer. Choose or train one that fits the corpus.")
