"""The registry of nightly models. A line has a name, a history of attempts, and a pointer to its latest model."""

import json
import os
import uuid
from datetime import UTC, datetime, timedelta
from itertools import starmap
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

from bert_core.backup.destinations import Destination, open_destination, write
from bert_core.backup.restore import restore
from bert_core.backup.save import back_up
from bert_core.errors import DamagedOutput, UserError
from bert_core.events import warn
from bert_core.files import locked, write_text
from bert_core.settings import Settings
from bert_core.settings.value_types import Name
from bert_core.storage.kept_models import KEPT_MODELS, kept_models
from bert_core.storage.manifest import MANIFEST, require_known_version
from bert_core.storage.record import RunRecord, find_run, slug_of
from bert_core.storage.recorder import release_pins_of
from bert_core.storage.store import Output
from bert_core.workspace import Workspace

FORMAT_VERSION = 1
HISTORY, POINTER, LINK = "history.json", "latest.json", "latest"
LOSS = "held-out loss"
"""The gate's other measures are named after the tasks. No task's name has a space, so none can clash with this one."""
_TICK = timedelta(microseconds=1)

TaskName = Annotated[str, Field(pattern=r"^[^./]+$")]


class Attempt(BaseModel):
    """An entry in a line's history: one night's model and the gate's decision on it, or a rollback."""

    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    outcome: Literal["promoted", "rejected", "rolled back"]
    run: Name
    fingerprint: str
    """A digest of the settings and the sources. A night with the same one as the last is not run."""
    sources: list[str] = []
    reasons: list[str] = []
    """Why the gate rejected the model."""
    notes: list[str] = []
    """What the gate could not judge."""
    heldout_loss: float | None = None
    heldout_limit: int | None = None
    """Documents whose hashes lie below this were held out."""
    scores: dict[str, float] = {}
    metrics: dict[str, str] = {}
    """The metric of each task's score. A score with none is the mean of several."""
    best: dict[str, Name] = {}
    """The `train` key of the line's best model by each measure, while this attempt is the latest."""
    rotation: int = 0
    """How many nights, up to this one, replayed a share of the old documents."""
    train: Name | None = None
    """The model's key in the store. A run that diverged has none."""
    evaluate: Name | None = None
    """The key of the scores, if they hold the models that were fine-tuned on the tasks in `fine_tuned`."""
    fine_tuned: list[TaskName] = []
    place: Name | None = None
    """The run's folder in the backup."""

    @property
    def summary(self) -> str:
        """Returns the outcome and its reasons in one line."""
        return ": ".join(filter(None, [self.outcome, "; ".join(self.reasons or self.notes)]))


class History(BaseModel):
    format_version: int = FORMAT_VERSION
    backup: str | None = None
    attempts: list[Attempt] = []

    @classmethod
    def parse(cls, data: bytes | None, where: object) -> "History":
        try:
            fields = json.loads(data) if data is not None else {}
            require_known_version(fields.get("format_version"), FORMAT_VERSION, where)
            return cls.model_validate(fields)
        except (ValueError, AttributeError):
            raise UserError(f"{where} is damaged. Delete it, and its other copy takes its place.") from None

    def joined_with(self, other: "History") -> "History":
        attempts = {(each.time, each.run): each for each in [*other.attempts, *self.attempts]}
        return History(attempts=[attempts[key] for key in sorted(attempts)])

    def since(self, earlier: "History") -> list[Attempt]:
        known = {(each.time, each.run) for each in earlier.attempts}
        return [each for each in self.attempts if (each.time, each.run) not in known]

    def with_predecessors(self, attempt: Attempt) -> list[Attempt]:
        """Returns this attempt, followed by the accepted ones before it, the newest first."""
        return [attempt, *(each for each in reversed(self.accepted) if each.time < attempt.time)]

    @property
    def accepted(self) -> list[Attempt]:
        """Returns the promotions and rollbacks, each of which made its model the latest."""
        return [each for each in self.attempts if each.outcome != "rejected"]

    @property
    def latest(self) -> Attempt | None:
        return next(reversed(self.accepted), None)

    @property
    def last_night(self) -> Attempt | None:
        return next((each for each in reversed(self.attempts) if each.outcome != "rolled back"), None)

    @property
    def previous(self) -> Attempt | None:
        """Returns the model that the latest one replaced. After each rollback, that is one further back."""
        stack: list[Attempt] = []
        for attempt in self.accepted:
            runs = [each.run for each in stack]
            if attempt.run in runs:  # A rollback drops the models that came after its target.
                del stack[runs.index(attempt.run) :]
            stack.append(attempt)
        return stack[-2] if len(stack) > 1 else None

    @property
    def best(self) -> dict[str, Attempt]:
        """Returns the best model by each measure. For a measure that is not listed, the latest model is the best."""
        models = {each.train: each for each in self.accepted}
        keys = self.latest.best if self.latest else {}
        return {measure: models[key] for measure, key in keys.items() if key in models}

    def rivals(self, measure: str) -> list[Attempt]:
        """Returns the models that a candidate is compared with: the latest, and then the best if that is another."""
        if not self.latest:
            return []
        best = self.best.get(measure, self.latest)
        return [self.latest] if best.train == self.latest.train else [self.latest, best]

    @property
    def needed(self) -> list[Attempt]:
        """Returns the models that the next night or a rollback will ask for."""
        return [each for each in (self.latest, self.previous, *self.best.values()) if each]


class ModelLine:
    """Reads and updates a line. Its history is kept in the workspace and in the backup, so that either can be lost."""

    def __init__(self, workspace: Workspace, name: str, backup_url: str | None = None) -> None:
        self.workspace, self.name = workspace, name
        self.folder = workspace.models / name
        file = self.folder / HISTORY
        self.history = History.parse(file.read_bytes() if file.exists() else None, file)
        self.backup_url = backup_url or self.history.backup or str(workspace.backups)

    @staticmethod
    def name_of(settings: Settings) -> str:
        return settings.promotion.name or slug_of(settings.recipe)

    @classmethod
    def all_in(cls, workspace: Workspace) -> list["ModelLine"]:
        return [cls(workspace, file.parent.name) for file in sorted(workspace.models.glob(f"*/{HISTORY}"))]

    def in_backup(self) -> History:
        destination, name = open_destination(self.backup_url), f"models/{self.name}/{HISTORY}"
        return History.parse(destination.read(name), f"{destination.url}/{name}")

    def sync(self, *new: Attempt, judged_by: History | None = None) -> None:
        """Merges the workspace's history, the backup's and `new`, and updates the backup's pointer to the latest model.

        `judged_by` is the history as the gate saw it. If someone has promoted a model or rolled back since then,
        `new` is backdated, so that their choice stays the latest.
        """
        destination, there = open_destination(self.backup_url), f"models/{self.name}"
        with locked(self.folder / HISTORY):
            ours, theirs = ModelLine(self.workspace, self.name), self.in_backup()
            self.history = ours.history.joined_with(theirs)
            # What is new goes last, whatever another machine's clock said.
            newest = max((each.time for each in self.history.attempts), default=datetime.min.replace(tzinfo=UTC))
            now = max(datetime.now(UTC), newest + _TICK)
            since = self.history.since(judged_by or self.history)
            time = min((each.time - _TICK for each in since if each.outcome != "rejected"), default=now)
            timed = [each.model_copy(update={"time": time}) for each in new]
            self.history = self.history.joined_with(History(attempts=timed))
            if not self.history.attempts:
                return
            latest = self.history.latest
            is_there = latest and ours._bring_to(destination, latest)
            for best in {each.run: each for each in self.history.best.values() if each is not latest}.values():
                ours._bring_to(destination, best)
            if self.history.attempts != theirs.attempts:
                write(destination, f"{there}/{HISTORY}", self.history.model_dump_json(indent=2))
            if latest and is_there:
                pointer = _pointer_to(latest)
                if destination.read(f"{there}/{POINTER}") != pointer.encode():
                    write(destination, f"{there}/{POINTER}", pointer)
            # The path of the workspace's own backups is not stored, since the workspace may be moved.
            self.history.backup = None if destination.url == str(self.workspace.backups) else destination.url
            write_text(self.folder / HISTORY, self.history.model_dump_json(indent=2))

    def fetch(self, attempt: Attempt) -> tuple[RunRecord, Output]:
        """Returns an attempt's record and verified model, and restores them first if the workspace has lost them."""
        assert attempt.train
        try:
            return self.open(attempt)
        except (DamagedOutput, FileNotFoundError, ValueError):
            self._restore(attempt)
            return self.open(attempt)

    def fetch_fine_tuned(self, attempt: Attempt) -> dict[str, Path]:
        """Returns an attempt's verified models by task, and restores them first if the workspace has lost them."""
        if not attempt.evaluate:
            return {}
        store = Workspace(self.workspace.home, self.fetch(attempt)[0].settings.get("store")).store
        try:
            return kept_models(store.get("evaluate", attempt.evaluate))
        except DamagedOutput:
            self._restore(attempt)
            return kept_models(store.get("evaluate", attempt.evaluate))

    def link_latest(self) -> None:
        """Points the link `latest` at the latest model, and `latest-TASK` at each model that was fine-tuned from it."""
        with locked(self.folder / HISTORY):
            if not (latest := ModelLine(self.workspace, self.name).history.latest):
                return
            model = self.workspace.store.folder("train", str(latest.train)) / "model"
            if not _leads_to(self.folder / LINK, model):
                self.fetch(latest)
                _link(self.folder / LINK, model)
            scores = self.workspace.store.folder("evaluate", str(latest.evaluate))
            links = {self.folder / f"{LINK}-{task}": scores / KEPT_MODELS / task for task in latest.fine_tuned}
            try:
                if not all(starmap(_leads_to, links.items())):
                    self.fetch_fine_tuned(latest)
                    for link, target in links.items():
                        _link(link, target)
            except (DamagedOutput, UserError) as loss:
                warn(f"The fine-tuned models of {latest.run} are lost. {loss}")
                links = {}
            for stale in (link for link in self.folder.glob(f"{LINK}-*") if link.is_symlink() and link not in links):
                stale.unlink()

    def record(self, *attempts: Attempt, judged_by: History | None = None) -> None:
        """Merges both histories, adds any attempts to them, and moves the workspace's `latest` link."""
        self.sync(*attempts, judged_by=judged_by)
        self.link_latest()

    def roll_back(self, run: str | None) -> Attempt:
        self.sync()
        if run and (record := find_run(self.workspace.runs, run)):
            run = record.name
        named = (each for each in reversed(self.history.attempts) if each.run == run and each.train)
        if not (target := next(named, None) if run else self.history.previous):
            lacks = f"no model of the run {run}" if run else "no earlier promoted model"
            raise UserError(f"{self.name} has {lacks}. See: bert-pipeline history {self.name}")
        self.fetch(target)
        self.record(target.model_copy(update={"outcome": "rolled back", "reasons": []}))
        return target

    def open(self, attempt: Attempt) -> tuple[RunRecord, Output]:
        """Returns an attempt's record and verified model from the workspace, without restoring anything."""
        record = RunRecord.read(self.workspace.runs / attempt.run)
        store = Workspace(self.workspace.home, record.settings.get("store")).store
        store.get("tokenizer", record.outputs["tokenizer"]).read()
        trained = store.get("train", str(attempt.train))
        trained.read_folder("model")
        return record, trained

    def _restore(self, attempt: Attempt) -> None:
        restore(self.workspace, f"{self.backup_url}/{attempt.place}")
        # A restored run pins its sources, which would keep tonight from fetching newer ones.
        release_pins_of(self.workspace.runs / attempt.run)

    def _bring_to(self, destination: Destination, attempt: Attempt) -> bool:
        """Backs a model up if `destination` lacks it, as after a change of URL. Returns whether it is there now."""
        if destination.read(f"{attempt.place}/{MANIFEST}") is not None:
            return True
        try:
            self.fetch(attempt)
        except UserError as refusal:
            warn(f"The model of {attempt.run} is neither here nor in {destination.url}. {refusal}")
            return False
        attempt.place = back_up(self.workspace, attempt.run, destination).url.rpartition("/")[2]
        return True


def _pointer_to(latest: Attempt) -> str:
    """Returns the backup's `latest.json`, whose paths start at the backup's root."""
    fields: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "run": latest.run,
        "model": f"{latest.place}/train/model",
    }
    if latest.fine_tuned:
        fields["fine_tuned"] = {task: f"{latest.place}/evaluate/{KEPT_MODELS}/{task}" for task in latest.fine_tuned}
    return json.dumps(fields, indent=2)


def _leads_to(link: Path, folder: Path) -> bool:
    return folder.exists() and link.resolve() == folder.resolve()


def _link(link: Path, folder: Path) -> None:
    """Replaces the link atomically, so that a reader always finds one."""
    temporary = link.with_name(f".{uuid.uuid4().hex}.tmp")
    temporary.symlink_to(os.path.relpath(folder, link.parent))
    temporary.replace(link)
