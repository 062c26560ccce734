"""What is checked and pinned before the first expensive step."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bert_core.backup.destinations import open_destination
from bert_core.errors import Problems
from bert_core.events import say
from bert_core.files import json_digest
from bert_core.hub import is_path, locate_config, locate_model
from bert_core.settings import Settings
from bert_core.storage.record import RESULTS, UNFINISHED, RunRecord, request_of, slug_of, unfinished_pins
from bert_core.storage.store import Output, Store
from bert_core.workspace import Workspace
from bert_pipeline.plan.local_checks import check_locally
from bert_pipeline.plan.start import check_config, check_start
from bert_pipeline.plan.task_choice import Tasks, choose_baselines, choose_tasks, given_tasks
from corpus.labelled.same_document import SAME_DOCUMENT
from corpus.readers.files.small_files import read_json_object
from corpus.sources import resolve
from corpus.sources.files import SourceFile
from corpus.tokenizer.importing import import_tokenizer
from corpus.tokenizer.new_words import with_new_words
from training.jobs import Start


@dataclass(frozen=True)
class Plan:
    record: RunRecord
    sources: list[SourceFile]
    tokenizer: Output | None
    """None if one is to be trained."""
    start: Start
    tasks: Tasks
    baselines: dict[str, Start]
    backup_url: str
    least_heldout_limit: int = 0
    """Above 0 if an earlier night held out more than the settings do."""
    rotation: int = 0
    """How many earlier nights replayed a share of the old documents."""
    begun_with: dict[str, str] = field(default_factory=dict)
    """The keys of the outputs that this run had when its training broke off."""

    @property
    def fetched_tasks(self) -> Tasks:
        """Those that the download stage holds."""
        return {name: task for name, task in self.tasks.items() if name != SAME_DOCUMENT}


class _Model(NamedTuple):
    start: Start
    tokenizer: Output | None
    pins: dict[str, str | None]


def make_plan(settings: Settings, workspace: Workspace) -> Plan:
    """Raises one error with all the problems that it finds."""
    store, problems, request = workspace.store, Problems(), request_of(settings)
    pins = unfinished_pins(workspace.runs, request, settings)
    with problems.noted():
        check_locally(settings, workspace)
    _check_destinations(settings, problems)
    with problems.noted():
        pinned = resolve.pin(settings.corpus, resolve.Pins.model_validate(pins))
        sources = resolve.resolve(settings.corpus, pinned, store)
        began_with = pins.get("files", {}) if settings.nightly else {}
        if began_with and began_with.items() < {source.location: source.identity for source in sources}.items():
            say(f"A night that broke off is finished first, so {len(sources) - len(began_with):,} new files wait.")
            sources = resolve.resolve(settings.corpus, pinned, store, only=began_with)
    with problems.noted():
        model = _model(settings, pins, store)
    with problems.noted():
        tasks = choose_tasks(settings, store)
    with problems.noted():
        baselines = choose_baselines(settings, Start() if problems.found else model.start, store)
    problems.raise_any()

    for source, dump in pinned.dumps.items():
        say(f"{source} is the dump of {dump.date}{', as pinned by an unfinished or restored run' if pins else ''}")
    content = [
        [source.identity for source in sources],
        model.tokenizer and model.tokenizer.digest(),
        model.start.digest,
    ]
    record = RunRecord(
        name=f"{slug_of(settings.recipe)}-{json_digest([settings.keyed(), content])[:8]}",
        request=request,
        settings=settings.model_dump(mode="json"),
        pins={**pinned.model_dump(), "files": {source.location: source.identity for source in sources}, **model.pins},
    )
    backup_url = open_destination(settings.backup.url or str(workspace.backups)).url
    begun_with = {} if settings.nightly else _outputs_if_broken_off(workspace.runs / record.name)
    return Plan(record, sources, model.tokenizer, model.start, tasks, baselines, backup_url, begun_with=begun_with)


def _outputs_if_broken_off(folder: Path) -> dict[str, str]:
    earlier = RunRecord.find(folder)
    # A rerun and `until` mark a run as unfinished too, but only one that was trained to its end has results.
    is_broken_off = (folder / UNFINISHED).exists() and not (folder / RESULTS).exists()
    return earlier.outputs if earlier and earlier.training and is_broken_off else {}


def refuse_early(settings: Settings, workspace: Workspace) -> None:
    """Before a server is started. With a mistake come all others that need no download to be found."""
    problems = Problems()
    with problems.noted():
        check_locally(settings, workspace)
    if problems.found:
        if not settings.credentials_block:  # A block can be read only once the server is up.
            _check_destinations(settings, problems)
        with problems.noted():
            given_tasks(settings)
        with problems.noted():
            if all(map(is_path, filter(None, [settings.tokenizer.source, settings.model.init_from]))):
                _model(settings, {}, workspace.store)
    problems.raise_any()


def _check_destinations(settings: Settings, problems: Problems) -> None:
    for url in filter(None, [settings.backup.url, settings.store]):
        with problems.noted():
            destination = open_destination(url)
            if url == settings.store or settings.reaches("backup"):
                destination.check_writable(needs_delete=url == settings.store)


def _model(settings: Settings, pins: dict[str, Any], store: Store) -> _Model:
    start_from = _start_from(settings, pins)
    tokenizer = _given_tokenizer(settings, start_from, pins, store)
    start = check_start(settings, start_from, tokenizer, store)
    pinned = {
        "tokenizer": tokenizer.manifest.key if tokenizer else None,
        "start_from": str(start_from) if start_from else None,
    }
    if tokenizer and settings.tokenizer.new_words:
        tokenizer = with_new_words(store, tokenizer, Path(settings.tokenizer.new_words).expanduser().absolute())
    return _Model(start, tokenizer, pinned)


def _is_hub_name(name: str) -> bool:
    """Only what is on the Hub is pinned. A local file that the user has mended since must be read again."""
    return not Path(name).expanduser().exists()


def _start_from(settings: Settings, pins: dict[str, Any]) -> Path | None:
    if not (name := settings.model.init_from):
        return None
    pinned = pins.get("start_from")
    if pinned and _is_hub_name(name) and Path(pinned).is_dir():
        return Path(pinned)
    check_config(read_json_object(locate_config(name)), name, settings)  # before the weights are fetched
    return locate_model(name)


def _given_tokenizer(settings: Settings, start_from: Path | None, pins: dict[str, Any], store: Store) -> Output | None:
    if not (source := settings.tokenizer.source):
        return import_tokenizer(store, str(start_from)) if start_from else None
    pinned = (
        pins.get("tokenizer") and _is_hub_name(source) and Output.find(store.folder("tokenizer", pins["tokenizer"]))
    )
    return pinned or import_tokenizer(store, source)
