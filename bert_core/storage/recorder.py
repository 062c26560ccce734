"""Writes a run's record as the run goes on. Every change of a run's status or of its user-given name is made here."""

import re
from dataclasses import dataclass
from pathlib import Path

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.files import is_locked, locked
from bert_core.settings import STAGES
from bert_core.settings.after_training import START
from bert_core.storage.record import RunRecord, RunStatus, find_run, is_later_stage, newest_first

_VALID_ALIAS = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_GENERATED_NAME = re.compile(r".*-[0-9a-f]{8}")
_ALIAS_LOCK = ".aliases"


@dataclass(frozen=True)
class RunRecorder:
    """Updates the record of one run. The caller holds the lock on the run's folder."""

    runs: Path
    record: RunRecord
    is_revisit: bool = False
    """An earlier attempt went to a later stage than this one will, so its settings, status and reports stay."""

    @classmethod
    def begin(cls, runs: Path, record: RunRecord) -> "RunRecorder":
        """Writes a newly planned record, after adding to it what earlier attempts at the same run have noted."""
        is_revisit = False
        with locked(runs / _ALIAS_LOCK):
            if record.alias:
                check_alias(runs, record.alias, record.name)
                _take_alias(runs, record.alias, record.name)
            record.status = RunStatus.UNFINISHED
            if earlier := RunRecord.find(runs / record.name):
                record.outputs, record.training = earlier.outputs, earlier.training
                record.alias, record.extends = record.alias or earlier.alias, record.extends or earlier.extends
                if earlier.alias and earlier.alias != record.alias:
                    warn(f"The run {record.name} was named {earlier.alias}, and is now named {record.alias}.")
                if is_revisit := is_later_stage(earlier.settings["until"], record.settings["until"]):
                    record.settings, record.status = earlier.settings, earlier.status
            record.write(runs / record.name)
        return cls(runs, record, is_revisit)

    @property
    def folder(self) -> Path:
        return self.runs / self.record.name

    def note_output(self, name: str, key: str) -> None:
        self.record.outputs[name] = key
        self._save()

    def note_training(self, checkpoints_key: str) -> None:
        self.record.training = checkpoints_key
        self._save()

    def note_restored(self, *, has_model: bool) -> None:
        """Writes a record that came from a backup. If another run here has its user-given name, that run keeps it."""
        record = self.record
        record.status = RunStatus.RESTORED if has_model else RunStatus.UNFINISHED
        with locked(self.runs / _ALIAS_LOCK):
            for _, other in newest_first(self.runs):
                if record.alias and other.alias == record.alias and other.name != record.name:
                    warn(f"The name {other.alias} belongs to {other.name}, so {record.name} is restored without it.")
                    record.alias = None
            record.write(self.folder, keep_time=True)

    def finish(self) -> None:
        """Ends the run. If `until` cut it short it keeps its pins, so that a later run goes on with the same dump."""
        if not self.is_revisit:
            self.release_pins()
            is_complete = self.record.settings["until"] == STAGES[-1]
            self.record.status = RunStatus.FINISHED if is_complete else RunStatus.STOPPED
            self.record.write(self.folder, keep_time=True)

    def release_pins(self) -> None:
        """Releases the pins of every run of this request, since a run gets another name when its files change."""
        for folder, record in newest_first(self.runs):
            if record.request == self.record.request and (folder == self.folder or not is_locked(folder)):
                release_pins_of(folder)

    def _save(self) -> None:
        if stored := RunRecord.find(self.folder):  # The record may have been read before its lock was taken.
            self.record.status, self.record.alias = stored.status, stored.alias
        self.record.write(self.folder)


def release_pins_of(folder: Path) -> None:
    if (record := RunRecord.read(folder)).holds_pins:
        record.status = RunStatus.FINISHED if record.has_model else RunStatus.ABANDONED
        record.write(folder, keep_time=True)


def check_alias(runs: Path, alias: str, run: str | None = None) -> None:
    """Refuses an invalid name. Given the run that is to get it, this also refuses a name that another run keeps."""
    if not _VALID_ALIAS.fullmatch(alias):
        raise UserError(
            f"--name cannot be {alias!r}. Use up to 64 letters, digits, dots, dashes and underscores, "
            "and start with a letter or a digit."
        )
    if alias == START:
        raise UserError(f"--name cannot be {START}, because --baseline {START} means the model before training.")
    if _GENERATED_NAME.fullmatch(alias):
        raise UserError(
            f"--name cannot be {alias}, because generated names end like that, in a dash and 8 hexadecimal digits. "
            "Use an underscore in place of that dash."
        )
    holder = find_run(runs, alias) if run else None
    if holder and holder.name != run and (holder.has_model or is_locked(runs / holder.name)):
        raise UserError(
            f"The name {alias} belongs to the run {holder.name}, which has other settings or other data. "
            "Give this run another --name, or rename that run by repeating its command with a new --name."
        )


def _take_alias(runs: Path, alias: str, run: str) -> None:
    """Takes the name from a run that has no model, so that a command that failed can be corrected and given again."""
    if (holder := find_run(runs, alias)) and holder.name != run:
        warn(f"The name {alias} passes to this run from {holder.name}, which has no model and keeps its own name.")
        holder.alias = None
        holder.write(runs / holder.name, keep_time=True)
