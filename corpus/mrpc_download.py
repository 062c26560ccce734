"""Fetches MRPC, whose licence does not let us ship it: the Hub's Parquet, or else the original files."""

import tempfile
from pathlib import Path

from huggingface_hub import constants

from bert_core.errors import PassingFault, PipelineError
from bert_core.files import write_text
from bert_core.manifest import Counters
from bert_core.store import Output, Spec, Store
from corpus.mrpc import ORIGINAL_TRAIN, read_mrpc
from corpus.pair_tasks import PairTask
from corpus.sources import http
from corpus.sources.files import Checksum, SourceFile
from corpus.sources.transfer import Transfer

TASK_FILE = "task.json"
PUBLIC_MRPC = Spec("task", 1, {"name": "mrpc"})

Origin = list[SourceFile]


def public_origins() -> list[Origin]:
    hub = f"{constants.ENDPOINT}/datasets/nyu-mll/glue/resolve/main/mrpc"
    originals = {
        f"senteval/senteval_data/{ORIGINAL_TRAIN}": "60a9b09084528f0673eedee2b69cb941920f0b8cd0eeccefc464a98768457f89",
        "glue/data/mrpc_dev_ids.tsv": "971d7767d81b997fd9060ade0ec23c4fc31cbb226a55d1bd4a1bac474eb81dc7",
    }
    return [
        [
            SourceFile(transport="http", location=f"{hub}/{split}-00000-of-00001.parquet")
            for split in ("train", "validation")
        ],
        [
            SourceFile(
                transport="http",
                location=f"https://dl.fbaipublicfiles.com/{path}",
                checksum=Checksum(algorithm="sha256", digest=digest),
            )
            for path, digest in originals.items()
        ],
    ]


def is_reachable(store: Store, origins: list[Origin], seconds: float) -> bool:
    """Whether MRPC is in the store already, or one of its origins answers in time. Raises if one is only busy."""
    if store.find(PUBLIC_MRPC):
        return True
    busy = None
    for origin in [] if constants.HF_HUB_OFFLINE else origins:
        try:
            http.describe(origin[0].location, timeout=seconds)
        except PipelineError as failure:
            busy = failure if isinstance(failure, http.BusyServer) else busy
        else:
            return True
    if busy:
        raise http.BusyServer(f"MRPC cannot be downloaded just now: {busy}")
    return False


def fetch_mrpc(store: Store, origins: list[Origin]) -> PairTask:
    def build(folder: Path) -> Counters:
        failures = []
        for origin in [] if constants.HF_HUB_OFFLINE else origins:
            try:
                write_task(_fetch_from(origin), folder)
                return {"origin": origin[0].location}
            except PipelineError as failure:
                failures.append(str(failure))
        reasons = " ".join(failures) or "HF_HUB_OFFLINE is set."
        raise PassingFault(f"MRPC cannot be downloaded. {reasons} Give --mrpc a folder that holds it.")

    return read_task(store.build(PUBLIC_MRPC, build))


def write_task(task: PairTask, folder: Path) -> None:
    write_text(folder / TASK_FILE, task.model_dump_json())


def read_task(output: Output) -> PairTask:
    return PairTask.model_validate_json(output.read_file(TASK_FILE).read_bytes())


def _fetch_from(origin: Origin) -> PairTask:
    with tempfile.TemporaryDirectory() as scratch:
        for file in origin:
            transfer = Transfer(file, Path(scratch) / file.location.rpartition("/")[2])
            transfer.fetch()
            transfer.verify()
        return read_mrpc(Path(scratch))
