"""Private folders under /tmp. One that a power cut or `kill -9` leaves behind is removed when the next is made."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

ROOT = Path("/tmp")
"""TMPDIR may be too long: Ray's sockets lie in such a folder, and a socket's path is limited to about 100 bytes."""
_PREFIX = "bert-"
_MARKER = ".temporary-folder-of-bert-pipeline"
"""A folder without this file is somebody's own, whatever its name."""


class TemporaryFolder:
    """Makes a folder that only this user can enter, and locks it while this process lives, through `exec` too."""

    def __init__(self) -> None:
        _remove_abandoned()
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=ROOT))
        self.lock = os.open(self.path, os.O_RDONLY)
        os.set_inheritable(self.lock, True)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        (self.path / _MARKER).touch()  # only now, or another process could take the new folder for abandoned

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self.lock)


def _remove_abandoned() -> None:
    for folder in ROOT.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is a link, another user's, in use, or gone
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(lock).st_uid == os.getuid() and (folder / _MARKER).exists():
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
            finally:
                os.close(lock)
