"""Adjusts a nightly run's plan to the nights before it: which model it continues, and which text it replays."""

from dataclasses import replace

from attrs import evolve

from bert_core.errors import DamagedOutput
from bert_core.events import say
from bert_core.files import json_digest
from bert_core.settings import ModelSettings, Settings, TokenizerSettings
from bert_core.settings.after_training import START
from bert_core.storage.record import RunRecord, slug_of
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from bert_pipeline.nightly.line_sources import require_related
from bert_pipeline.nightly.model_line import ModelLine
from bert_pipeline.nightly.night import Night
from bert_pipeline.plan.plan import Plan
from bert_pipeline.plan.start_model import check_start
from bert_pipeline.plan.task_choice import model_to_score
from corpus.filters.selection import limit_of
from training.jobs import MODEL


def plan_night(plan: Plan, workspace: Workspace, *, dry_run: bool = False) -> Plan:
    """Returns the plan with its `night`. A real run first fetches from the backup what the workspace lacks."""
    settings = plan.settings
    line = ModelLine(workspace, ModelLine.name_of(settings), plan.backup_url)
    if not dry_run:
        line.record()
    tasks: list[object] = [task.model_dump() if task else name for name, task in plan.tasks.items()] or [None]
    fingerprint = json_digest([plan.record.name, *tasks, settings.nightly, settings.promotion.keyed()])[:20]
    last, latest = line.history.last_night, line.history.latest
    is_unchanged = bool(last and last.fingerprint == fingerprint)
    night = Night(line, fingerprint, is_unchanged, rotation=last.rotation if last else 0)
    if is_unchanged or not latest:
        return evolve(plan, night=night)
    if not settings.promotion.name:
        require_related(line, plan.record)

    try:
        record, trained = line.open(latest) if dry_run else line.fetch(latest)
        plan = _with_old_files_first(plan, record)
        tonight = _building_on(record, trained, plan, workspace)
    except (DamagedOutput, FileNotFoundError):
        if not dry_run:
            raise
        tonight = plan
    if tonight.start is not plan.start:
        night = replace(night, start=latest)
    if tonight.sources != plan.sources:  # The old files' weights were lowered, so a share of them is replayed.
        tonight, night = evolve(tonight, rotation=night.rotation), replace(night, rotation=night.rotation + 1)
    if (limit := latest.heldout_limit or 0) > limit_of(settings.corpus):
        tonight = evolve(tonight, least_heldout_limit=limit)
    order = plan.record.pins.get("order")
    if tonight is plan and not order:
        return evolve(plan, night=night)
    weights = [source.weight for source in tonight.sources]
    content: list[object] = [tonight.tokenizer and tonight.tokenizer.digest(), tonight.start.digest, weights, limit]
    if tonight.rotation:
        content.append(tonight.rotation)
    if order:
        content.append([source.identity for source in tonight.sources])
    name = f"{slug_of(settings.recipe)}-{json_digest([plan.record.name, content])[:8]}"
    return evolve(tonight, record=plan.record.model_copy(update={"name": name}), night=night)


def _with_old_files_first(plan: Plan, promoted: RunRecord) -> Plan:
    """Puts the files in the order in which the line got them, whatever their names.

    Of two copies the first is kept, so a repost of old text is then neither trained on as new nor held out.
    """
    identities = promoted.pins["files"]
    by_place = {location: rank for rank, location in enumerate(promoted.pins.get("order", identities))}
    by_content = {identities[location]: rank for location, rank in by_place.items()}
    sources = sorted(
        plan.sources, key=lambda source: by_place.get(source.location, by_content.get(source.identity, len(by_place)))
    )
    if sources == plan.sources or plan.settings.corpus.max_documents:  # A cap counts from the user's first file.
        return plan
    pins = plan.record.pins | {"order": [source.location for source in sources]}
    return evolve(plan, sources=sources, record=plan.record.model_copy(update={"pins": pins}))


def _building_on(promoted: RunRecord, trained: Output, plan: Plan, workspace: Workspace) -> Plan:
    """Takes over the promoted model's tokenizer, and with `continue` its weights too."""
    before, settings, store = Settings.model_validate(promoted.settings), plan.settings, workspace.store
    tokenizer = store.get("tokenizer", promoted.outputs["tokenizer"])
    continues = settings.nightly == "continue"
    if continues and (before.tokenizer, before.model) != (settings.tokenizer, settings.model):
        say(f"The model's or the tokenizer's settings are no longer those of {promoted.name}, so tonight retrains.")
        continues = False
    if not continues:
        # With a new tokenizer, all the old text would be tokenized again, and the losses would not compare.
        is_trained_alike = not (plan.tokenizer or promoted.pins["tokenizer"]) and before.tokenizer == settings.tokenizer
        return evolve(plan, tokenizer=tokenizer) if is_trained_alike else plan

    folder = trained.folder / MODEL
    as_given = {"model": ModelSettings(init_from=str(folder)), "tokenizer": TokenizerSettings()}
    start = check_start(settings.model_copy(update=as_given), folder, tokenizer, store)
    known = set(promoted.pins["files"].values())
    new = sum(source.identity not in known for source in plan.sources)
    share = settings.promotion.old_share if new else 1
    old = len(plan.sources) - new
    say(f"Continuing from {promoted.name}, on {new:,} new files and {share:.0%} of the other {old:,}")
    sources = [
        source.model_copy(update={"weight": source.weight * share}) if source.identity in known else source
        for source in plan.sources
    ]
    start = start.model_copy(update={"knows_new_words": True})
    baselines = plan.baselines | ({START: model_to_score(str(folder), workspace)} if START in plan.baselines else {})
    return evolve(plan, tokenizer=tokenizer, sources=sources, start=start, baselines=baselines)
