"""What a nightly run makes of its plan, given the nights before it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from bert_core.errors import DamagedOutput
from bert_core.events import say
from bert_core.files import json_digest
from bert_core.settings import ModelSettings, Settings, TokenizerSettings
from bert_core.storage.record import RunRecord, slug_of
from bert_core.storage.store import Output, Store
from bert_core.workspace import Workspace
from bert_pipeline.nightly.line_sources import require_related, sources_of
from bert_pipeline.nightly.model_line import Attempt, ModelLine
from bert_pipeline.plan.plan import Plan
from bert_pipeline.plan.start import check_start
from bert_pipeline.plan.task_choice import START, foreign_model
from corpus.filters.selection import limit_of
from training.jobs import MODEL


@dataclass(frozen=True)
class Night:
    line: ModelLine
    fingerprint: str
    is_unchanged: bool
    rotation: int
    """How many nights, tonight included, have replayed a share of the old documents."""
    start: Attempt | None = None
    """The line's model that tonight continues from."""

    def attempt(self, record: RunRecord, reasons: list[str], **figures: Any) -> Attempt:
        """Returns tonight's entry for the history."""
        return Attempt(
            outcome="rejected" if reasons else "promoted",
            run=record.name,
            fingerprint=self.fingerprint,
            sources=sources_of(record),
            reasons=reasons,
            rotation=self.rotation,
            **figures,
        )


def plan_night(plan: Plan, settings: Settings, workspace: Workspace, *, only_looks: bool) -> tuple[Plan, Night]:
    """Unless it `only_looks`, what the workspace lacks of the line is first brought from the backup."""
    line = ModelLine(workspace, ModelLine.name_of(settings), plan.backup_url)
    if not only_looks:
        line.record()
    tasks: list[object] = [task.model_dump() if task else name for name, task in plan.tasks.items()] or [None]
    fingerprint = json_digest([plan.record.name, *tasks, settings.nightly, settings.promotion.keyed()])[:20]
    last, latest = line.history.last_night, line.history.latest
    is_unchanged = bool(last and last.fingerprint == fingerprint)
    night = Night(line, fingerprint, is_unchanged, rotation=last.rotation if last else 0)
    if is_unchanged or not latest:
        return plan, night
    if not settings.promotion.name:
        require_related(line, plan.record)

    tonight = plan
    with suppress(*[DamagedOutput, FileNotFoundError] * only_looks):
        record, trained = line.open(latest) if only_looks else line.fetch(latest)
        tonight = _building_on(record, trained, plan, settings, workspace.store)
    if tonight.start is not plan.start:
        night = replace(night, start=latest)
    if tonight.sources != plan.sources:  # the old files' weights are lowered, so that a share of them is replayed
        tonight, night = replace(tonight, rotation=night.rotation), replace(night, rotation=night.rotation + 1)
    if (limit := latest.heldout_limit or 0) > limit_of(settings.corpus):
        tonight = replace(tonight, least_heldout_limit=limit)
    if tonight is plan:
        return plan, night
    weights = [source.weight for source in tonight.sources]
    content = [tonight.tokenizer and tonight.tokenizer.digest(), tonight.start.digest, weights, limit]
    content += [tonight.rotation] if tonight.rotation else []
    name = f"{slug_of(settings.recipe)}-{json_digest([plan.record.name, content])[:8]}"
    return replace(tonight, record=plan.record.model_copy(update={"name": name})), night


def _building_on(promoted: RunRecord, trained: Output, plan: Plan, settings: Settings, store: Store) -> Plan:
    before = Settings.model_validate(promoted.settings)
    tokenizer = store.get("tokenizer", promoted.outputs["tokenizer"])
    continues = settings.nightly == "continue"
    if continues and (before.tokenizer, before.model) != (settings.tokenizer, settings.model):
        say(f"The model's or the tokenizer's settings are no longer those of {promoted.name}, so tonight retrains.")
        continues = False
    if not continues:
        # With a new tokenizer, all the old text would be tokenized again, and the losses would not compare.
        is_trained_alike = not (plan.tokenizer or promoted.pins["tokenizer"]) and before.tokenizer == settings.tokenizer
        return replace(plan, tokenizer=tokenizer) if is_trained_alike else plan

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
    baselines = plan.baselines | ({START: foreign_model(str(folder), store)} if START in plan.baselines else {})
    return replace(plan, tokenizer=tokenizer, sources=sources, start=start, baselines=baselines)
