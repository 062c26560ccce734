"""Backs checkpoints up while training goes on. No fault of the destination reaches training."""

import contextvars
import json
import os
import shutil
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from bert_core.backup.destinations import open_destination
from bert_core.backup.items import CHECKPOINTS, PARALLEL_FILES, Item, by_part, items_of, part_of
from bert_core.backup.places import is_claimed, places_of
from bert_core.backup.unfinished import UnfinishedBackup
from bert_core.errors import DamagedOutput, PipelineError, UserError
from bert_core.events import say, warn
from bert_core.files import files_under
from bert_core.settings import Settings
from bert_core.storage.manifest import FileEntry
from bert_core.storage.record import STATE, RunRecord, checkpoint_name, checkpoints_in
from bert_core.storage.store import Output
from bert_core.workspace import Workspace

LOOK_SECONDS, RETRY_SECONDS = 1, 10
HURRIED_SECONDS = 5
"""For the last checkpoint of a process that has been told to end."""


@contextmanager
def backing_up_checkpoints(workspace: Workspace, record: RunRecord, settings: Settings) -> Iterator[None]:
    """A store on S3 has the checkpoints already, and a backup inside the workspace would be lost with it."""
    if not (settings.backup.url and settings.reaches("backup")) or settings.store:
        yield
        return
    backup = LiveBackup(workspace, record, settings.backup.url, settings.train.keep_checkpoints)
    is_over, patience = threading.Event(), None
    # With the caller's context, what it says reaches the run's log.
    thread = threading.Thread(target=contextvars.copy_context().run, args=[backup.keep_up, is_over], daemon=True)
    thread.start()
    try:
        yield
    except BaseException as error:
        patience = None if isinstance(error, Exception) else HURRIED_SECONDS
        raise
    finally:
        is_over.set()
        thread.join(patience)


class LiveBackup:
    def __init__(self, workspace: Workspace, record: RunRecord, url: str, keep: int) -> None:
        assert record.training
        self.store, self.record, self.url, self.keep = workspace.store, record, url, keep
        self.checkpoints = self.store.checkpoints(record.training)
        self.snapshot = workspace.home / f".backing-up-{record.name}"
        self._backup: UnfinishedBackup | None = None
        self._lost_places: set[str] = set()
        self._handled: tuple[Path, int] | None = None
        self._may_delete = True

    def keep_up(self, is_over: threading.Event) -> None:
        is_delayed = is_last = False
        while not is_last:
            is_last = is_over.wait(RETRY_SECONDS if is_delayed else LOOK_SECONDS)
            try:
                step = self.catch_up()
            except FileNotFoundError:
                continue  # training has just deleted it, and so there is a newer one
            except (PipelineError, OSError) as fault:
                if not is_delayed:
                    warn(f"{fault} The checkpoints' backup is delayed, and training goes on.")
                is_delayed = True
            else:
                if step and is_delayed:
                    say(f"The backup has caught up, at step {step:,}")
                is_delayed = False

    def catch_up(self) -> int | None:
        """Sends the newest checkpoint and the best one, and returns the step. Any between them are passed over."""
        newest = next(iter(checkpoints_in(self.checkpoints)), None)
        if not newest or (mark := (newest, newest.stat().st_mtime_ns)) == self._handled:
            return None
        step = None
        try:
            step = self._back_up(newest)
        except DamagedOutput as damage:
            if newest.exists():
                warn(f"{str(damage).replace(str(self.snapshot), str(self.checkpoints))}. It is not backed up.")
        finally:
            shutil.rmtree(self.snapshot, ignore_errors=True)
        self._handled = mark
        return step

    def _back_up(self, newest: Path) -> int:
        shutil.rmtree(self.snapshot, ignore_errors=True)
        outputs = {f"{CHECKPOINTS}/{newest.name}": self._held(newest)}
        state = json.loads(outputs[f"{CHECKPOINTS}/{newest.name}"].read_file(STATE).read_bytes())
        best = checkpoint_name(state.get("best_step") or state["step"])
        if best != newest.name:
            with suppress(DamagedOutput):
                outputs[f"{CHECKPOINTS}/{best}"] = self._held(self.checkpoints / best)
        outputs["tokenizer"] = self.store.get("tokenizer", self.record.outputs["tokenizer"])

        backup, items = self._own_backup(), items_of(outputs)
        stored = {(entry.path, entry.sha256): entry for entry in backup.files}
        missing = [item for item in items if (item.entry.path, item.entry.sha256) not in stored]
        replaced = {part_of(item.entry.path) for item in missing}
        # Checkpoints of another key were trained with another tokenizer or on other shards.
        is_same_training = backup.training == self.record.training
        earlier = [entry for entry in backup.files if is_same_training and part_of(entry.path) not in replaced]
        self._commit(
            backup, earlier, coming=[item.entry.path for item in items if part_of(item.entry.path) in replaced]
        )

        def send(item: Item) -> FileEntry:
            entry = stored.get((item.entry.path, item.entry.sha256))
            if entry and backup.destination.holds(f"{backup.place}/{entry.location}", entry):
                return entry
            return item.send(backup.destination, backup.place)[0]

        with ThreadPoolExecutor(PARALLEL_FILES) as pool:
            entries = [*earlier, *pool.map(send, items)]
        if not self._is_still_ours(backup):
            return self._back_up(newest)

        # Later steps are left from an attempt that training has gone back from.
        steps = sorted(part for part in by_part(entries) if part <= f"{CHECKPOINTS}/{newest.name}")
        kept = {*steps[-self.keep :], f"{CHECKPOINTS}/{best}", *outputs}
        self._commit(backup, [entry for entry in entries if part_of(entry.path) in kept])
        if not is_claimed(backup.destination, backup.place):
            self._delete_old(backup)
        return int(state["step"])

    def _own_backup(self) -> UnfinishedBackup:
        """A newcomer takes over the first folder that no model has claimed, and a writer that finds it so moves on."""
        if not (self._backup and self._is_still_ours(self._backup)):
            destination = open_destination(self.url)
            places = (place for place in places_of(self.record.name) if place not in self._lost_places)
            self._backup = UnfinishedBackup(destination, next(p for p in places if not is_claimed(destination, p)))
        return self._backup

    def _is_still_ours(self, backup: UnfinishedBackup) -> bool:
        now = UnfinishedBackup(backup.destination, backup.place)
        if now.text not in (backup.text, None):
            self._lost_places.add(backup.place)
        return now.text == backup.text and not is_claimed(backup.destination, backup.place)

    def _commit(self, backup: UnfinishedBackup, files: list[FileEntry], coming: Collection[str] = ()) -> None:
        self._backup = None  # after a fault we cannot know whether it arrived, and so read it again
        backup.commit(self.record, files, coming)
        self._backup = backup

    def _held(self, checkpoint: Path) -> Output:
        """Links to its files, which last when training deletes it in the middle of the upload."""
        self.snapshot.mkdir(mode=0o700, exist_ok=True)
        (held := self.snapshot / checkpoint.name).mkdir()
        for file in files_under(checkpoint):
            try:
                os.link(file, held / file.name)
            except OSError:  # not every file system has links
                shutil.copy2(file, held / file.name)
        return Output.open(held)

    def _delete_old(self, backup: UnfinishedBackup) -> None:
        try:
            if self._may_delete:
                backup.delete_loose()
        except UserError as refusal:
            self._may_delete = False
            warn(f"{refusal} Old checkpoints stay in the backup.")
