"""Backs checkpoints up while training goes on. No fault of the destination reaches training."""

import contextvars
import json
import os
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from bert_core.backup.destinations import open_destination
from bert_core.backup.save import CHECKPOINTS, PARALLEL_FILES, Item, items_of
from bert_core.backup.unfinished import UnfinishedBackup, free_place
from bert_core.errors import DamagedOutput, PipelineError, UserError
from bert_core.events import say, warn
from bert_core.files import files_under
from bert_core.record import STATE, RunRecord, checkpoint_name, checkpoints_in
from bert_core.settings import Settings
from bert_core.store import Output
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
                is_delayed, self._backup = True, None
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

        if not self._backup:
            destination = open_destination(self.url)
            self._backup = UnfinishedBackup(destination, free_place(destination, self.record.name))
        backup, items = self._backup, items_of(outputs)
        missing = [item for item in items if _sha256_in(backup, item) != item.entry.sha256]
        replaced = {_folder_of(item.entry.path) for item in missing}
        earlier = [entry for path, entry in backup.files.items() if _folder_of(path) not in replaced]
        backup.commit(self.record, earlier, coming=[item.entry.path for item in missing])
        with ThreadPoolExecutor(PARALLEL_FILES) as pool:
            list(pool.map(lambda item: item.send(backup.destination, backup.place), missing))

        names = {_folder_of(entry.path) for entry in earlier} | outputs.keys()
        # Later steps are left from an attempt that training has gone back from.
        steps = sorted(name for name in names if name <= f"{CHECKPOINTS}/{newest.name}")
        kept = {*steps[-self.keep :], f"{CHECKPOINTS}/{best}", *outputs}
        entries = [*earlier, *(item.entry for item in items)]
        backup.commit(self.record, [entry for entry in entries if _folder_of(entry.path) in kept])
        self._delete_old(backup)
        return int(state["step"])

    def _held(self, checkpoint: Path) -> Output:
        """Links to its files, which last when training deletes it in the middle of the upload."""
        (held := self.snapshot / checkpoint.name).mkdir(parents=True)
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


def _sha256_in(backup: UnfinishedBackup, item: Item) -> str | None:
    return entry.sha256 if (entry := backup.files.get(item.entry.path)) else None


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]
