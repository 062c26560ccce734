"""Fetches a GLUE task, whose licence does not let us ship it: the Hub's Parquet, or else MRPC's original files."""

import tempfile
from pathlib import Path

from huggingface_hub import constants

from bert_core.errors import PipelineError, TransientError
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Spec, Store
from corpus.labelled.glue import GLUE, ORIGINAL_TRAIN, read_glue
from corpus.labelled.task import MRPC, Task, read_task, write_task
from corpus.sources import http
from corpus.sources.files import Checksum, SourceFile
from corpus.sources.transfer import Transfer

ORIGINAL_HOST = "https://dl.fbaipublicfiles.com"
ORIGINAL_MRPC = {
    f"senteval/senteval_data/{ORIGINAL_TRAIN}": "60a9b09084528f0673eedee2b69cb941920f0b8cd0eeccefc464a98768457f89",
    "glue/data/mrpc_dev_ids.tsv": "971d7767d81b997fd9060ade0ec23c4fc31cbb226a55d1bd4a1bac474eb81dc7",
}

Origin = list[SourceFile]
"""The files of one public copy of a task."""


def public_origins(name: str) -> list[Origin]:
    hub = f"{constants.ENDPOINT}/datasets/nyu-mll/glue/resolve/main/{name}"
    parquet = [
        SourceFile(transport="http", location=f"{hub}/{split}-00000-of-00001.parquet")
        for split in ("train", f"validation{GLUE[name].dev}")
    ]
    originals = []
    for path, digest in ORIGINAL_MRPC.items():
        checksum = Checksum(algorithm="sha256", digest=digest)
        originals.append(SourceFile(transport="http", location=f"{ORIGINAL_HOST}/{path}", checksum=checksum))
    return [parquet, originals] if name == MRPC else [parquet]


def how_to_give(name: str) -> str:
    return "Give --mrpc a folder that holds it" if name == MRPC else "Set evaluate.glue to a folder that holds it"


def is_reachable(store: Store, name: str, origins: list[Origin], seconds: float) -> bool:
    """Tells whether the task is in the store, or one of its origins answers in time. Raises if one is only busy."""
    if store.find(_spec(name)):
        return True
    busy = None
    for origin in [] if constants.HF_HUB_OFFLINE else origins:
        try:
            http.describe(origin[0].location, timeout=seconds)
        except http.BusyServer as failure:
            busy = failure
        except PipelineError:
            continue
        else:
            return True
    if busy:
        raise http.BusyServer(f"{GLUE[name].title} cannot be downloaded just now: {busy}")
    return False


def fetch_glue(store: Store, name: str, origins: list[Origin]) -> Task:
    def build(folder: Path) -> Counters:
        failures = []
        for origin in [] if constants.HF_HUB_OFFLINE else origins:
            try:
                write_task(_fetch_from(origin, name), folder)
                return {"origin": origin[0].location}
            except PipelineError as failure:
                failures.append(str(failure))
        reasons = " ".join(failures) or "HF_HUB_OFFLINE is set."
        raise TransientError(f"{GLUE[name].title} cannot be downloaded. {reasons} {how_to_give(name)}.")

    return read_task(store.build(_spec(name), build), name)


def _spec(name: str) -> Spec:
    return Spec("task", 1, {"name": name})


def _fetch_from(origin: Origin, name: str) -> Task:
    with tempfile.TemporaryDirectory() as scratch:
        for file in origin:
            transfer = Transfer(file, Path(scratch) / file.location.rpartition("/")[2])
            transfer.fetch()
            transfer.verify()
        return read_glue(name, Path(scratch))
