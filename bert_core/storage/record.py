"""A run's record: its settings, what it pinned, and the keys of its outputs."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from bert_core.files import json_digest, write_text
from bert_core.settings import STAGES, Settings
from bert_core.settings.value_types import Name
from bert_core.storage.manifest import require_known_version

RECORD, REPORT, HTML_REPORT, RESULTS = "run.json", "report.md", "report.html", "results.json"
STATE = "state.json"
"""In a checkpoint."""
UNFINISHED, RESTORED = "unfinished", "restored"
"""A marker beside the record, while its pins hold. It has nothing, RESTORED, or the stage that `until` ended at."""
FORMAT_VERSION = 1


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    name: Name
    request: str = Field(description="A digest of the settings as given, before anything was pinned.")
    settings: dict[str, Any]
    pins: dict[str, Any]
    outputs: dict[Name, Name] = Field({}, description="Keys in the store, by kind.")
    training: Name | None = Field(None, description="The key of the checkpoints, from when training begins.")

    @classmethod
    def read(cls, folder: Path) -> "RunRecord":
        return cls.parse(json.loads((folder / RECORD).read_bytes()), folder / RECORD)

    @classmethod
    def parse(cls, fields: object, where: object) -> "RunRecord":
        if isinstance(fields, dict):
            require_known_version(fields.get("format_version"), FORMAT_VERSION, where)
        return cls.model_validate(fields)

    @classmethod
    def find(cls, folder: Path) -> "RunRecord | None":
        with suppress(FileNotFoundError, ValueError):
            return cls.read(folder)
        return None

    def write(self, folder: Path) -> None:
        write_text(folder / RECORD, self.model_dump_json(indent=2) + "\n")


def checkpoint_name(step: int) -> str:
    return f"step-{step:08}"


def checkpoints_in(folder: Path) -> list[Path]:
    """The newest first, and none that is still being written."""
    return sorted(folder.glob("step-*[0-9]"), reverse=True)


def in_phase(stage: str, phase: int) -> str:
    """The name of a stage's task, output and artifact in a phase. Phases count from 0 here, and from 1 for users."""
    return f"{stage}-phase{phase + 1}" if phase else stage


def request_of(settings: Settings) -> str:
    nightly = [settings.nightly] if settings.nightly else []
    return json_digest([settings.keyed(), named_inputs(settings.model_dump(mode="json")), *nightly])


def slug_of(recipe: str) -> str:
    letters = "".join(letter if letter.isascii() and letter.isalnum() else " " for letter in Path(recipe).stem.lower())
    return "-".join(letters.split())[:40] or "run"


def latest_run(runs: Path, settings: Settings) -> RunRecord | None:
    request = request_of(settings)
    return next((record for _, record in newest_first(runs) if record.request == request), None)


def named_inputs(settings: dict[str, Any]) -> list[Any]:
    return [settings["corpus"]["sources"], settings["tokenizer"]["source"], settings["model"]["init_from"]]


def unfinished_pins(runs: Path, request: str, settings: Settings) -> dict[str, Any]:
    """The pins of a run that was broken off, restored, or stopped by `until` before the stage now asked for.

    A run of the same request comes first. Else the latest run on the same sources lends its pins if it is
    unfinished, so that trying another learning rate does not fetch another dump. A nightly run borrows none, and
    keeps its own only once it trains: nobody would free it from a dump that is withdrawn or cannot be read.
    """
    sources = named_inputs(settings.model_dump(mode="json"))
    related = [(folder, record) for folder, record in newest_first(runs) if named_inputs(record.settings) == sources]
    lenders = [] if settings.nightly else related[:1]
    for folder, record in [*(run for run in related if run[1].request == request), *lenders]:
        if (folder / UNFINISHED).exists() and (record.training or not settings.nightly):
            reached = (folder / UNFINISHED).read_text()
            if reached not in STAGES or STAGES.index(settings.until) > STAGES.index(reached):
                return record.pins
    return {}


def release_pins(runs: Path, request: str) -> None:
    """Of every run of this request: one whose files changed after it broke off goes by another name."""
    for folder, record in newest_first(runs):
        if record.request == request:
            (folder / UNFINISHED).unlink(missing_ok=True)


def newest_first(runs: Path) -> Iterator[tuple[Path, RunRecord]]:
    for file in sorted(runs.glob(f"*/{RECORD}"), key=lambda path: path.stat().st_mtime_ns, reverse=True):
        with suppress(OSError, ValueError):
            yield file.parent, RunRecord.read(file.parent)
