"""The workspace is the one folder that the pipeline writes to. Only its owner can enter it."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import platformdirs

from bert_core.errors import UserError
from bert_core.storage.privacy import make_private
from bert_core.storage.store import Store

HOME_VARIABLE = "BERT_PIPELINE_HOME"
PROCESS_LOG = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.getpid()}"


@dataclass(frozen=True)
class Workspace:
    home: Path
    store_url: str | None = None
    log_name: str = field(default=PROCESS_LOG, compare=False)

    @classmethod
    def current(cls, store_url: str | None = None, *, home: Path | str | None = None) -> "Workspace":
        """Opens the workspace at `home`, or else the one that the environment names, or else the default one."""
        home = Path(home or os.environ.get(HOME_VARIABLE) or platformdirs.user_data_dir("bert-pipeline")).expanduser()
        try:
            home.mkdir(0o700, parents=True, exist_ok=True)
            if not os.access(home, os.W_OK | os.X_OK):  # a trial file would keep `gc` from a full disk
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            make_private(home)
        except OSError as error:
            raise UserError(
                f"Cannot write to the workspace {home}: {error.strerror}. Name another with --home or {HOME_VARIABLE}."
            ) from None
        return cls(home.resolve(), store_url)

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Locks the workspace. Any number of runs may share the lock, but a command that deletes needs it alone."""
        (self.home / ".locks").mkdir(exist_ok=True)
        with (self.home / ".locks/workspace").open("a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            except BlockingIOError:
                raise UserError(f"A run is using {self.home}. Try again when it has ended.") from None
            yield

    @property
    def models(self) -> Path:
        return self.home / "models"

    @property
    def store(self) -> Store:
        return Store(self.home / "store", self.store_url)

    @property
    def runs(self) -> Path:
        return self.home / "runs"

    @property
    def backups(self) -> Path:
        return self.home / "backups"

    @property
    def prefect(self) -> Path:
        return self.home / "prefect"

    @property
    def ray(self) -> Path:
        return self.home / "ray"

    @property
    def log_file(self) -> Path:
        """Returns the log that this process, and every process that it starts, writes to."""
        (self.home / "logs").mkdir(exist_ok=True)
        return self.home / "logs" / f"{self.log_name}.log"
