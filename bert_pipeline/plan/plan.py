"""Makes a run's plan: checks the request, and pins whatever could change while the run lasts."""

from pathlib import Path
from typing import Any, NamedTuple

from attrs import Factory, frozen

from bert_core.backup.destinations import open_destination
from bert_core.errors import Problems
from bert_core.events import say
from bert_core.files import json_digest
from bert_core.hardware.devices import Workers
from bert_core.hub import is_path
from bert_core.settings import Settings, Stage
from bert_core.settings.after_training import WORD_ORDER
from bert_core.storage.record import RESULTS, RunRecord, request_of, slug_of, unfinished_pins
from bert_core.storage.recorder import check_alias
from bert_core.storage.store import Output, Store
from bert_core.workspace import Workspace
from bert_pipeline.nightly.night import Night
from bert_pipeline.plan.extension import extend, require_same_corpus
from bert_pipeline.plan.local_checks import check_locally
from bert_pipeline.plan.request import Request
from bert_pipeline.plan.start_model import check_config, check_start, fitted_to_start
from bert_pipeline.plan.task_choice import Tasks, choose_baselines, choose_tasks, given_tasks
from bert_pipeline.runs.resolve_model import resolve_model
from corpus.readers.files.small_files import read_json_object
from corpus.sources import resolve
from corpus.sources.files import SourceFile
from corpus.tokenizer.importing import import_tokenizer
from corpus.tokenizer.new_words import with_new_words
from training.engine.extension import Extension
from training.jobs import Start


@frozen
class Plan:
    """All that is decided about a run before its first stage."""

    settings: Settings
    record: RunRecord
    """The run's record as it is at the start, with the run's name."""
    sources: list[SourceFile]
    tokenizer: Output | None
    """This is None if a tokenizer is to be trained."""
    start: Start
    tasks: Tasks
    baselines: dict[str, Start]
    backup_url: str
    kept_outputs: dict[str, str] = Factory(dict)
    """The keys of the outputs that existing checkpoints were trained on, if the run goes on from any."""
    extension: Extension | None = None
    workers: Workers | None = None
    """The workers that are available, if they have been looked for."""
    night: Night | None = None
    least_heldout_limit: int = 0
    """This is above 0 if an earlier night held out more documents than the settings do."""
    rotation: int = 0
    """How many earlier nights replayed a share of the old documents."""

    @property
    def downloaded_tasks(self) -> Tasks:
        """Returns all the tasks but the one that is made from the corpus."""
        return {name: task for name, task in self.tasks.items() if name != WORD_ORDER}

    def needs(self, stage: Stage) -> bool:
        """Returns whether the run goes as far as this stage, and has a use for it."""
        if self.settings.is_finetuning and stage in ("preprocess", "balance", "evaluate"):
            return False
        if stage == "train":
            return self.settings.trains
        return self.settings.reaches(stage) and (stage != "evaluate" or bool(self.tasks))


class _StartingPoint(NamedTuple):
    model: Start
    tokenizer: Output | None
    pins: dict[str, str | None]


def make_plan(request: Request) -> Plan:
    """Returns the plan, or raises one error that lists all the problems found."""
    settings, workspace, store, problems = request.settings, request.workspace, request.workspace.store, Problems()
    if request.extends:
        base, steps = request.extends
        settings, extension = extend(base, steps, settings, store)
        digest, pins = json_digest([request_of(settings), base.name]), base.pins
    else:
        base, extension, digest = None, None, request_of(settings)
        pins = unfinished_pins(workspace.runs, digest, settings)

    with problems.noted():
        check_locally(request)
    _check_destinations(settings, problems)
    with problems.noted():
        dumps, sources = _pinned_sources(settings, pins, store)
        if base:
            require_same_corpus(base, sources)
    with problems.noted():
        start = _starting_point(settings, pins, workspace)
    with problems.noted():
        tasks = choose_tasks(settings, store)
    with problems.noted():
        baselines = choose_baselines(settings, Start() if problems.found else start.model, workspace)
    problems.raise_any()

    settings = fitted_to_start(settings, start.model)
    for source, dump in dumps.dumps.items():
        say(f"{source} is the dump of {dump.date}{', as pinned by an earlier run' if pins else ''}")
    content = [[each.identity for each in sources], start.tokenizer and start.tokenizer.digest(), start.model.digest]
    if settings.trains_embedder and start.model.pooling:
        content.append(start.model.pooling)
    if extension:
        content.append(extension.model_dump_json())
    record = RunRecord(
        name=f"{slug_of(settings.recipe)}-{json_digest([settings.keyed(), content])[:8]}",
        alias=request.alias,
        extends=base.name if base else None,
        request=digest,
        settings=settings.model_dump(mode="json"),
        pins={**dumps.model_dump(), "files": {source.location: source.identity for source in sources}, **start.pins},
    )
    if request.alias:
        check_alias(workspace.runs, request.alias, record.name)
    return Plan(
        settings,
        record,
        sources,
        start.tokenizer,
        start.model,
        tasks,
        baselines,
        backup_url=open_destination(settings.backup.url or str(workspace.backups)).url,
        kept_outputs=base.outputs if base else _outputs_if_broken_off(workspace.runs / record.name, settings),
        extension=extension,
    )


def refuse_early(request: Request) -> None:
    """Makes the quick checks before a server starts. If one fails, the checks that need no download follow."""
    settings, problems = request.settings, Problems()
    with problems.noted():
        check_locally(request)
    if problems.found:
        if not settings.credentials_block:  # A block can be read only once the server is up.
            _check_destinations(settings, problems)
        with problems.noted():
            given_tasks(settings)
        with problems.noted():
            if all(map(is_path, filter(None, [settings.tokenizer.source, settings.model.init_from]))):
                _starting_point(settings, {}, request.workspace)
    problems.raise_any()


def _outputs_if_broken_off(folder: Path, settings: Settings) -> dict[str, str]:
    if settings.nightly or not (earlier := RunRecord.find(folder)):
        return {}
    # A rerun and `until` also leave a run's pins in place, but only a run that was trained to its end has results.
    return earlier.outputs if earlier.training and earlier.holds_pins and not (folder / RESULTS).exists() else {}


def _check_destinations(settings: Settings, problems: Problems) -> None:
    for url in filter(None, [settings.backup.url, settings.store]):
        with problems.noted():
            destination = open_destination(url)
            if url == settings.store or settings.reaches("backup"):
                destination.check_writable(needs_delete=url == settings.store)


def _pinned_sources(settings: Settings, pins: dict[str, Any], store: Store) -> tuple[resolve.Pins, list[SourceFile]]:
    dumps = resolve.pin(settings.corpus, resolve.Pins.model_validate(pins))
    sources = resolve.resolve(settings.corpus, dumps, store)
    began_with = pins.get("files", {}) if settings.nightly else {}
    if began_with and began_with.items() < {source.location: source.identity for source in sources}.items():
        say(f"A night that broke off is finished first, so {len(sources) - len(began_with):,} new files wait.")
        sources = resolve.resolve(settings.corpus, dumps, store, only=began_with)
    return dumps, sources


def _starting_point(settings: Settings, pins: dict[str, Any], workspace: Workspace) -> _StartingPoint:
    store, folder = workspace.store, _model_folder(settings, pins, workspace)
    tokenizer = _given_tokenizer(settings, folder, pins, store)
    model = check_start(settings, folder, tokenizer, store)
    pinned = {"tokenizer": tokenizer.manifest.key if tokenizer else None, "start_from": str(folder) if folder else None}
    if tokenizer and settings.tokenizer.new_words:
        tokenizer = with_new_words(store, tokenizer, Path(settings.tokenizer.new_words).expanduser().absolute())
    return _StartingPoint(model, tokenizer, pinned)


def _is_pinnable(name: str) -> bool:
    """Returns False for a local file or folder, which must be read again in case the user has mended it."""
    return not Path(name).expanduser().exists()


def _model_folder(settings: Settings, pins: dict[str, Any], workspace: Workspace) -> Path | None:
    if not (name := settings.model.init_from):
        return None
    pinned = pins.get("start_from")
    if pinned and _is_pinnable(name) and Path(pinned).is_dir():
        return Path(pinned)
    return resolve_model(name, workspace, lambda file: check_config(read_json_object(file), name, settings))


def _given_tokenizer(settings: Settings, model: Path | None, pins: dict[str, Any], store: Store) -> Output | None:
    if not (source := settings.tokenizer.source):
        return import_tokenizer(store, str(model)) if model and not settings.tokenizer.relearn else None
    pinned = (
        pins.get("tokenizer") and _is_pinnable(source) and Output.find(store.folder("tokenizer", pins["tokenizer"]))
    )
    return pinned or import_tokenizer(store, source)
