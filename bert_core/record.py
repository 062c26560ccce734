"""A run's record: its settings, what it pinned, and the keys of its outputs."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from bert_core.files import write_text
from bert_core.manifest import require_known_version

RECORD, REPORT = "run.json", "report.md"
UNFINISHED = "unfinished"
"""A marker beside the record. While it is there, a run with the same request takes over the record's pins."""
FORMAT_VERSION = 1

Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")]


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    name: Name
    request: str = Field(description="A digest of the settings as given, before anything was pinned.")
    settings: dict[str, Any]
    pins: dict[str, Any]
    outputs: dict[Name, Name] = Field({}, description="Keys in the store, by kind.")

    @classmethod
    def read(cls, folder: Path) -> "RunRecord":
        fields = json.loads((folder / RECORD).read_bytes())
        require_known_version(fields.get("format_version"), FORMAT_VERSION, folder / RECORD)
        return cls.model_validate(fields)

    def write(self, folder: Path) -> None:
        write_text(folder / RECORD, self.model_dump_json(indent=2) + "\n")


def unfinished_pins(runs: Path, request: str) -> dict[str, Any]:
    """The pins of the newest run of this request that was broken off or restored."""
    for marker in sorted(runs.glob(f"*/{UNFINISHED}"), key=lambda path: path.stat().st_mtime, reverse=True):
        try:
            record = RunRecord.read(marker.parent)
        except (OSError, ValueError):
            continue
        if record.request == request:
            return record.pins
    return {}
