"""`run.json`, a run's record: its settings, its status, what it pinned, and the keys of its outputs."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bert_core.errors import UserError
from bert_core.files import json_digest, replacing
from bert_core.settings import STAGES, Settings
from bert_core.settings.value_types import Name
from bert_core.storage.manifest import require_known_version

RECORD, REPORT, HTML_REPORT, RESULTS = "run.json", "report.md", "report.html", "results.json"
STATE = "state.json"
"""The file in a checkpoint that says how far training had got."""
STATUS_MARKER = "unfinished"
"""The file that holds the status of a record of format version 1."""
RUN_FILES = (RECORD, REPORT, HTML_REPORT, RESULTS, "seen.npy", STATUS_MARKER)
"""The files in a run's folder that `gc` deletes with it. It sets any other aside, since that may be the user's."""
FORMAT_VERSION = 2


class RunStatus(StrEnum):
    UNFINISHED = "unfinished"
    """The run is going, is paused, or broke off."""
    STOPPED = "stopped"
    """The run ended at the stage that its `until` setting names."""
    RESTORED = "restored"
    """The run's model came from a backup, and the run has not been repeated here since."""
    FINISHED = "finished"
    ABANDONED = "abandoned"
    """The run has no model, and has given up its pins because a later run of the same request ended."""


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    name: Name
    alias: str | None = None
    """The name that the user gave with `--name`."""
    status: RunStatus = RunStatus.UNFINISHED
    """Only `bert_core.storage.recorder` changes it."""
    request: str
    """A digest of the settings as they were given, before anything was pinned."""
    settings: dict[str, Any]
    pins: dict[str, Any]
    """The exact versions that inputs such as "the latest dump" stood for when the run was planned."""
    outputs: dict[Name, Name] = {}
    """The outputs' keys in the store, by names such as `train` or `balance-phase2` that start with the kind."""
    training: Name | None = None
    """The key of the checkpoints, once training has begun."""
    extends: Name | None = None
    """The run whose training this one continues."""

    @classmethod
    def read(cls, folder: Path) -> "RunRecord":
        return cls.parse(json.loads((folder / RECORD).read_bytes()), folder / RECORD, folder / STATUS_MARKER)

    @classmethod
    def parse(cls, fields: object, where: object, marker: Path | None = None) -> "RunRecord":
        """Validates a record of any known format version. Raises ValueError if `fields` is no record."""
        if isinstance(fields, dict):
            require_known_version(fields.get("format_version"), FORMAT_VERSION, where)
        record = cls.model_validate(fields)
        if record.format_version == 1:
            record.format_version, record.status = FORMAT_VERSION, _status_in_version_1(record, marker)
        return record

    @classmethod
    def find(cls, folder: Path) -> "RunRecord | None":
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            return cls.read(folder)
        return None

    def write(self, folder: Path, *, keep_time: bool = False) -> None:
        """Runs are ordered by this file's time. With `keep_time`, the run keeps its place in that order."""
        with replacing(file := folder / RECORD) as temporary:
            temporary.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
            if keep_time and file.exists():
                os.utime(temporary, ns=(file.stat().st_atime_ns, file.stat().st_mtime_ns))
        (folder / STATUS_MARKER).unlink(missing_ok=True)

    @property
    def holds_pins(self) -> bool:
        """Whether the same command, given again, uses this run's pins instead of resolving its inputs anew."""
        return self.status in (RunStatus.UNFINISHED, RunStatus.STOPPED, RunStatus.RESTORED)

    @property
    def flat_settings(self) -> dict[str, Any]:
        """Returns the settings by names such as `train.steps`."""
        flat: dict[str, Any] = {}
        for section, values in self.settings.items():
            if isinstance(values, dict):
                flat |= {f"{section}.{name}": value for name, value in values.items()}
            else:
                flat[section] = values
        return flat

    @property
    def has_model(self) -> bool:
        return "train" in self.outputs


def _status_in_version_1(record: RunRecord, marker: Path | None) -> RunStatus:
    """The marker was there while the run held its pins, and had nothing, "restored" or a stage's name in it."""
    if not (marker and marker.exists()):
        return RunStatus.FINISHED if record.has_model else RunStatus.ABANDONED
    if (text := marker.read_text()) in STAGES:
        return RunStatus.STOPPED
    return RunStatus.RESTORED if text == "restored" else RunStatus.UNFINISHED


def newest_first(runs: Path) -> Iterator[tuple[Path, RunRecord]]:
    """Yields the folder and the record of each run in `runs`, starting with the one that was last worked on."""
    for file in sorted(runs.glob(f"*/{RECORD}"), key=lambda path: path.stat().st_mtime_ns, reverse=True):
        with suppress(OSError, ValueError):
            yield file.parent, RunRecord.read(file.parent)


def find_run(runs: Path, name: str) -> RunRecord | None:
    """Returns the run that has `name` as its own name, or as the one that the user gave it."""
    if "/" in name:
        return None
    if record := RunRecord.find(runs / name):
        return record
    found = {record.name: record for _, record in newest_first(runs) if record.alias == name}
    if len(found) > 1:  # The user has copied runs in from another workspace.
        raise UserError(f"Several runs are named {name}. Give one of their own names: {', '.join(found)}.")
    return next(iter(found.values()), None)


def require_run(runs: Path, name: str) -> RunRecord:
    if not (record := find_run(runs, name)):
        raise UserError(f"There is no run {name} in {runs.parent}. `bert-pipeline runs` lists them.")
    return record


def latest_run(runs: Path, settings: Settings) -> RunRecord | None:
    """Returns the newest run that was started with these settings."""
    request = request_of(settings)
    return next((record for _, record in newest_first(runs) if record.request == request), None)


def unfinished_pins(runs: Path, request: str, settings: Settings) -> dict[str, Any]:
    """Returns the pins of a run that broke off, was restored, or stopped before the stage that is now asked for.

    A run of the same request comes first. Otherwise the latest run on the same sources lends its pins, so that trying
    another learning rate does not fetch another dump. A nightly run borrows none, and keeps its own only once it
    trains, because nobody is there to free it from a dump that is withdrawn or cannot be read.
    """
    inputs = _named_inputs(settings.model_dump(mode="json"))
    related = [record for _, record in newest_first(runs) if _named_inputs(record.settings) == inputs]
    own = [record for record in related if record.request == request]
    candidates = [record for record in own if record.training] if settings.nightly else own + related[:1]
    for record in candidates:
        has_more_to_do = record.status != RunStatus.STOPPED or is_later_stage(settings.until, record.settings["until"])
        if record.holds_pins and has_more_to_do:
            return record.pins
    return {}


def is_later_stage(stage: str, other: str) -> bool:
    stages: list[str] = list(STAGES)
    return stages.index(stage) > stages.index(other)


def request_of(settings: Settings) -> str:
    """Returns a digest that is the same whenever the same command is given, whatever its inputs resolve to."""
    nightly = [settings.nightly] if settings.nightly else []
    return json_digest([settings.keyed(), _named_inputs(settings.model_dump(mode="json")), *nightly])


def _named_inputs(settings: dict[str, Any]) -> list[Any]:
    return [settings["corpus"]["sources"], settings["tokenizer"]["source"], settings["model"]["init_from"]]


def slug_of(recipe: str) -> str:
    """Returns a recipe's name, or its file's, in the form that a run's name starts with."""
    letters = "".join(letter if letter.isascii() and letter.isalnum() else " " for letter in Path(recipe).stem.lower())
    return "-".join(letters.split())[:40] or "run"


def in_phase(stage: str, phase: int) -> str:
    """Names a stage's task, output and artifact in a phase. Phases count from 0 here, and from 1 for users."""
    return f"{stage}-phase{phase + 1}" if phase else stage


def checkpoint_name(step: int) -> str:
    return f"step-{step:08}"


def checkpoints_in(folder: Path) -> list[Path]:
    """Lists the checkpoints' folders, the newest first, without any that is still being written."""
    return sorted(folder.glob("step-*[0-9]"), reverse=True)
