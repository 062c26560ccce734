"""Keeps the models of unrelated corpora out of one nightly line."""

import os
import re
from pathlib import Path

from bert_core.errors import UserError
from bert_core.storage.record import RunRecord
from bert_pipeline.nightly.model_line import ModelLine
from corpus.sources.resolve import is_local

_VERSION = re.compile(r"(?<!\d)(?:19|20)\d\d[-_]?[01]\d(?:[-_]?[0-3]\d)?(?!\d)|(?<=wiki-)latest")
"""Matches a date in a path, or the word that Wikimedia's file names have in its place."""
_REVISION = re.compile(r"@(?:refs/convert/\w+|[^/]+)")


def sources_of(record: RunRecord) -> list[str]:
    """Returns a run's sources in a form that means the same from any working directory."""
    return [
        os.path.normpath(Path(source.removeprefix("file://")).expanduser().absolute()) if is_local(source) else source
        for source in record.settings["corpus"]["sources"]
    ]


def require_related(line: ModelLine, tonight: RunRecord) -> None:
    """Refuses tonight's corpus unless it only gained sources, only lost some, or has all the latest model's files."""
    if not (latest := line.history.latest):
        return
    record = RunRecord.find(line.workspace.runs / latest.run)
    before, now = latest.sources or (sources_of(record) if record else []), sources_of(tonight)
    if _are_among(before, now) or _are_among(now, before) or (record and _has_files_of(record, tonight)):
        return
    raise UserError(
        f"The nightly line {line.name} was trained on {', '.join(before)}, and tonight's corpus is {', '.join(now)}. "
        "To start another line, give it a name with --set promotion.name=NAME. "
        f"To continue this one on the new corpus, name it: --set promotion.name={line.name}."
    )


def _are_among(some: list[str], others: list[str]) -> bool:
    """A source is among others if it is one of them at any date, lies within one, or contains one."""
    prefixes = list(map(_without_version, others))
    return all(
        any(each.startswith(other) or other.startswith(each) for other in prefixes)
        for each in map(_without_version, some)
    )


def _without_version(source: str) -> str:
    if source.lower().startswith(("wikipedia:", "hf://")):
        source = _REVISION.sub("", source).lower()
    return _VERSION.sub("DATE", source).rstrip("/") + "/"


def _has_files_of(earlier: RunRecord, tonight: RunRecord) -> bool:
    """A file counts if it is in its old place, or if its content is anywhere in the corpus."""
    files, identities = tonight.pins["files"], set(tonight.pins["files"].values())
    return all(location in files or identity in identities for location, identity in earlier.pins["files"].items())
