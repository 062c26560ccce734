"""Private folders under /tmp. One that a power cut or `kill -9` leaves behind is removed when the next is made."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

ROOT = Path("/tmp")
"""Not TMPDIR, which may be long: Ray's sockets lie in such a folder, and a socket's path may have about 100 bytes."""
_PREFIX = "bert-"
_MARKER = ".temporary-folder-of-bert-pipeline"
"""A folder without this file is somebody's own, whatever its name."""


class TemporaryFolder:
    """Only this user can enter it. It is locked for as long as this process lives, through `exec` too."""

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
