"""Backs checkpoints up while training goes on. No fault of the destination reaches training."""

import json
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bert_core.backup.checkpoint_index import CheckpointIndex
from bert_core.backup.destinations import open_destination
from bert_core.backup.file_transfer import CHECKPOINTS, by_part, part_of
from bert_core.backup.places import is_claimed, places_of
from bert_core.errors import DamagedOutput, PipelineError, UserError
from bert_core.events import say, warn
from bert_core.files import files_under
from bert_core.processes.threads import start_thread
from bert_core.settings import Settings
from bert_core.storage.record import STATE, RunRecord, checkpoint_name, checkpoints_in
from bert_core.storage.store import Output
from bert_core.workspace import Workspace

POLL_SECONDS, RETRY_SECONDS = 1, 10
HURRIED_SECONDS = 5
"""How long a process that has been told to end waits for its last checkpoint's upload."""


@contextmanager
def backing_up_checkpoints(workspace: Workspace, record: RunRecord, settings: Settings) -> Iterator[None]:
    """Backs up each new checkpoint from a thread, until the block ends.

    This does nothing with a store on S3, which has the checkpoints already, or without `--backup`, since a backup
    inside the workspace would be lost with it.
    """
    if not (settings.backup.url and settings.reaches("backup")) or settings.store:
        yield
        return
    backup = LiveBackup(workspace, record, settings.backup.url, settings.train.keep_checkpoints)
    is_over, timeout = threading.Event(), None
    thread = start_thread(backup.watch, is_over)
    try:
        yield
    except BaseException as error:
        timeout = None if isinstance(error, Exception) else HURRIED_SECONDS
        raise
    finally:
        is_over.set()
        thread.join(timeout)


class LiveBackup:
    """Watches a run's folder of checkpoints, and keeps the last `keep` and the best one in the backup at `url`."""

    def __init__(self, workspace: Workspace, record: RunRecord, url: str, keep: int) -> None:
        assert record.training
        self.store, self.record, self.url, self.keep = workspace.store, record, url, keep
        self.checkpoints = self.store.checkpoints(record.training)
        self.snapshot = workspace.home / f".backing-up-{record.name}"
        self._index: CheckpointIndex | None = None
        self._lost_places: set[str] = set()
        self._last_handled: tuple[Path, int] | None = None
        """The last checkpoint that was dealt with, and its modification time."""
        self._may_delete = True

    def watch(self, is_over: threading.Event) -> None:
        """Sends new checkpoints until `is_over` is set, and once more after that."""
        is_delayed = is_last = False
        while not is_last:
            is_last = is_over.wait(RETRY_SECONDS if is_delayed else POLL_SECONDS)
            try:
                step = self.send_newest()
            except FileNotFoundError:
                continue  # Training has just deleted the checkpoint, so there is a newer one.
            except (PipelineError, OSError) as fault:
                if not is_delayed:
                    warn(f"{fault} The checkpoints' backup is delayed, and training goes on.")
                is_delayed = True
            else:
                if step and is_delayed:
                    say(f"The backup has caught up, at step {step:,}")
                is_delayed = False

    def send_newest(self) -> int | None:
        """Sends the newest checkpoint and the best one, and returns the step. Any between them are passed over."""
        newest = next(iter(checkpoints_in(self.checkpoints)), None)
        if not newest or (seen := (newest, newest.stat().st_mtime_ns)) == self._last_handled:
            return None
        step = None
        try:
            step = self._back_up(newest)
        except DamagedOutput as damage:
            if newest.exists():
                warn(f"{str(damage).replace(str(self.snapshot), str(self.checkpoints))}. It is not backed up.")
        finally:
            shutil.rmtree(self.snapshot, ignore_errors=True)
        self._last_handled = seen
        return step

    def _back_up(self, newest: Path) -> int:
        shutil.rmtree(self.snapshot, ignore_errors=True)
        outputs = {f"{CHECKPOINTS}/{newest.name}": self._snapshot_of(newest)}
        state = json.loads(outputs[f"{CHECKPOINTS}/{newest.name}"].read_file(STATE).read_bytes())
        best = checkpoint_name(state.get("best_step") or state["step"])
        if best != newest.name:
            with suppress(DamagedOutput):
                outputs[f"{CHECKPOINTS}/{best}"] = self._snapshot_of(self.checkpoints / best)
        outputs["tokenizer"] = self.store.get("tokenizer", self.record.outputs["tokenizer"])

        index = self._own_index()
        # Checkpoints with another training key were trained with another tokenizer or on other shards.
        entries = index.upload(outputs, earlier=index.files if index.training == self.record.training else [])
        if not self._is_still_ours(index):
            return self._back_up(newest)

        # Checkpoints after the newest are dropped, because training has fallen back to an earlier step since then.
        folders = sorted(part for part in by_part(entries) if part <= f"{CHECKPOINTS}/{newest.name}")
        kept = {*folders[-self.keep :], f"{CHECKPOINTS}/{best}", *outputs}
        index.commit(entry for entry in entries if part_of(entry.path) in kept)
        if self._may_delete and not is_claimed(index.destination, index.place):
            try:
                index.delete_loose()
            except UserError as refusal:
                self._may_delete = False
                warn(f"{refusal} Old checkpoints stay in the backup.")
        return int(state["step"])

    def _own_index(self) -> CheckpointIndex:
        """Returns the index of the first backup folder that holds no finished run and has no other writer."""
        if not self._index or self._index.is_in_doubt or not self._is_still_ours(self._index):
            destination = open_destination(self.url)
            places = (place for place in places_of(self.record.name) if place not in self._lost_places)
            place = next(place for place in places if not is_claimed(destination, place))
            self._index = CheckpointIndex(destination, place, self.record)
        return self._index

    def _is_still_ours(self, index: CheckpointIndex) -> bool:
        now = CheckpointIndex(index.destination, index.place)
        if now.text not in (index.text, None):
            self._lost_places.add(index.place)
        return now.text == index.text and not is_claimed(index.destination, index.place)

    def _snapshot_of(self, checkpoint: Path) -> Output:
        """Hard-links a checkpoint's files into the snapshot, in case training deletes it during the upload."""
        self.snapshot.mkdir(mode=0o700, exist_ok=True)
        (copy := self.snapshot / checkpoint.name).mkdir()
        for file in files_under(checkpoint):
            try:
                os.link(file, copy / file.name)
            except OSError:  # Not every file system has hard links.
                shutil.copy2(file, copy / file.name)
        return Output.open(copy)
