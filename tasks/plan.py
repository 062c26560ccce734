"""What is checked and pinned before the first expensive step."""

import glob
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bert_core.backup.destinations import open_destination
from bert_core.errors import PassingFault, UserError
from bert_core.events import say
from bert_core.files import json_digest
from bert_core.hardware import may_have_gpu, require_gpu_if_needed
from bert_core.hub import locate_model
from bert_core.recipes import DEMO
from bert_core.record import RunRecord, latest_run, request_of, unfinished_pins
from bert_core.settings import Settings
from bert_core.store import Output, Store
from bert_core.workspace import Workspace
from corpus.formats.shard_files import Candidate, a_shard_among
from corpus.mrpc import MRPC, read_mrpc
from corpus.mrpc_download import is_reachable, public_origins
from corpus.new_words import with_new_words
from corpus.pair_tasks import SAME_DOCUMENT, PairTask
from corpus.readers import read_documents
from corpus.readers.options import ReadOptions
from corpus.readers.text_file import TextFile
from corpus.shard_import import check_settings
from corpus.sources import resolve
from corpus.sources.files import SourceFile
from corpus.tokenizer_import import import_tokenizer
from tasks.start import check_start
from training.jobs import MODEL, Start


@dataclass(frozen=True)
class Plan:
    record: RunRecord
    sources: list[SourceFile]
    tokenizer: Output | None
    """None if one is to be trained."""
    start: Start
    task: str | None
    given_mrpc: PairTask | None
    backup_url: str


def check_locally(settings: Settings, workspace: Workspace) -> None:
    """The checks that need no network and take a moment."""
    earlier = latest_run(workspace.runs, settings)  # torchrun may have trained it, on other machines
    if settings.trains and not settings.ray_address and not (earlier and "train" in earlier.outputs):
        require_gpu_if_needed(settings.train, may_have_gpu(), "this machine")
        if settings.train.precision == "fp8" and not find_spec("torchao"):
            raise UserError("fp8 needs torchao: pip install 'bert-pipeline[fp8]'.")
    if settings.train.mode == "finetune":
        return
    files = resolve.local_files(settings.corpus)
    if shard := a_shard_among([Candidate.local(file) for file in files]):
        check_settings(settings, shard.name)
    elif all(map(resolve.is_local, settings.corpus.sources)) and not any(_has_text(file, settings) for file in files):
        raise UserError(f"The corpus is empty: no text in {', '.join(settings.corpus.sources)}. Check --corpus.")


def require_absolute_paths(settings: Settings) -> None:
    """A deployment runs in a temporary folder, unless its job names another. A backup there would go with it."""
    inputs = [*filter(resolve.is_local, settings.corpus.sources), settings.evaluate.mrpc]
    inputs += [settings.model.config, settings.tokenizer.new_words]
    missing = [path for path in inputs if path and not glob.glob(path) and not Path(path).exists()]  # noqa: PTH207
    for path in [*missing, settings.backup.url, settings.train.output_dir, settings.train.tensorboard_dir]:
        if path and "://" not in path and not Path(path).expanduser().is_absolute():
            raise UserError(f"{path} is relative, and a deployment runs in a temporary folder. Give an absolute path.")


def make_plan(settings: Settings, workspace: Workspace) -> Plan:
    check_locally(settings, workspace)
    store = workspace.store
    given_mrpc = read_mrpc(Path(settings.evaluate.mrpc).expanduser().absolute()) if settings.evaluate.mrpc else None
    destination = open_destination(settings.backup.url or str(workspace.backups))
    if settings.reaches("backup"):
        destination.check_writable()
    if settings.store:
        open_destination(settings.store).check_writable()
    for name in ("output_dir", "tensorboard_dir"):
        if settings.trains and (folder := getattr(settings.train, name)):
            _require_apart_from_inputs(Path(folder).expanduser().resolve(), f"train.{name}", settings)
            _require_writable(Path(folder).expanduser(), f"train.{name}")

    request = request_of(settings)
    pins = unfinished_pins(workspace.runs, request, settings)
    pinned = resolve.pin(settings.corpus, resolve.Pins.model_validate(pins))
    for source, dump in pinned.dumps.items():
        say(f"{source} is the dump of {dump.date}{', as pinned by an unfinished or restored run' if pins else ''}")
    sources = resolve.resolve(settings.corpus, pinned, store)
    start_from = _start_from(settings, pins)
    tokenizer = _given_tokenizer(settings, start_from, pins, store)
    start = check_start(settings, start_from, tokenizer, store)
    extended = tokenizer
    if tokenizer and settings.tokenizer.new_words:
        extended = with_new_words(store, tokenizer, Path(settings.tokenizer.new_words).expanduser().absolute())

    content = [[source.identity for source in sources], extended and extended.digest(), start.digest]
    record = RunRecord(
        name=f"{_slug(settings.recipe)}-{json_digest([settings.keyed(), content])[:8]}",
        request=request,
        settings=settings.model_dump(mode="json"),
        pins={
            **pinned.model_dump(),
            "files": {source.location: source.identity for source in sources},
            "tokenizer": tokenizer and tokenizer.manifest.key,
            "start_from": start_from and str(start_from),
        },
    )
    task = _choose_task(settings, given_mrpc, store)
    return Plan(record, sources, extended, start, task, given_mrpc, destination.url)


def _require_apart_from_inputs(folder: Path, setting: str, settings: Settings) -> None:
    model = Path(settings.model.init_from).expanduser().resolve() if settings.model.init_from else None
    if model in (folder, folder / MODEL):
        raise UserError(f"{setting} would write over the model of --init-from. Name another folder.")
    for source in filter(resolve.is_local, settings.corpus.sources):
        if folder.is_relative_to(Path(source).expanduser().resolve()):
            raise UserError(f"{setting} lies in the corpus {source}, and would be read as text. Name another folder.")


def _require_writable(folder: Path, setting: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Name another with {setting}.") from None


def _has_text(file: Path, settings: Settings) -> bool:
    with file.open("rb") as stream:
        return any(read_documents(TextFile(stream, str(file), ReadOptions.of(settings.corpus, str(file)))))


def _slug(recipe: str) -> str:
    letters = "".join(letter if letter.isascii() and letter.isalnum() else " " for letter in Path(recipe).stem.lower())
    return "-".join(letters.split())[:40] or "run"


def _is_hub_name(name: str) -> bool:
    """Only what is on the Hub is pinned. A local file that the user has mended since must be read again."""
    return not Path(name).expanduser().exists()


def _start_from(settings: Settings, pins: dict[str, Any]) -> Path | None:
    if not (name := settings.model.init_from):
        return None
    pinned = pins.get("start_from")
    return Path(pinned) if pinned and _is_hub_name(name) and Path(pinned).is_dir() else locate_model(name)


def _given_tokenizer(settings: Settings, start_from: Path | None, pins: dict[str, Any], store: Store) -> Output | None:
    if not (source := settings.tokenizer.source):
        return import_tokenizer(store, str(start_from)) if start_from else None
    pinned = (
        pins.get("tokenizer") and _is_hub_name(source) and Output.find(store.folder("tokenizer", pins["tokenizer"]))
    )
    return pinned or import_tokenizer(store, source)


def _choose_task(settings: Settings, given_mrpc: PairTask | None, store: Store) -> str | None:
    if not settings.evaluate.tasks:
        return None
    if given_mrpc or _can_fetch_mrpc(settings, store):
        return MRPC
    if not _needs_task(settings):
        return None
    if settings.recipe != DEMO or settings.train.mode == "finetune":
        skip = "" if settings.train.mode == "finetune" else ", or skip evaluation with --set 'evaluate.tasks=[]'"
        raise UserError(
            "MRPC cannot be downloaded, from the Hub or from its original site. "
            f"Give --mrpc a folder that holds it{skip}."
        )
    say(f"MRPC is not reachable and no --mrpc was given, so the demo evaluates on a task of its own, {SAME_DOCUMENT}.")
    return SAME_DOCUMENT


def _needs_task(settings: Settings) -> bool:
    return settings.reaches("evaluate") or settings.train.mode == "finetune"


def _can_fetch_mrpc(settings: Settings, store: Store) -> bool:
    if settings.recipe != DEMO and _needs_task(settings):
        return is_reachable(store, public_origins(), seconds=15)
    with suppress(PassingFault):  # this run can do without, so it does not wait
        return is_reachable(store, public_origins(), seconds=4)
    return False
