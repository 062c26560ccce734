"""Keeps the machine's other users out of the workspace, which holds copies of the corpus."""

import os
import stat
from pathlib import Path

from bert_core.events import warn
from bert_core.storage.set_aside import SET_ASIDE

PRIVATE_FOLDERS = ("store", "runs", "logs", "backups", "prefect", "ray", "rendezvous", SET_ASIDE)
_OTHER_ENTRIES = ("models", ".locks", ".restoring-*", ".backing-up-*")
_SHARED_WITH_GROUP = stat.S_ISGID | stat.S_IWGRP
"""Kubernetes' `fsGroup` and a team's shared folder both have these bits."""


def make_private(home: Path) -> None:
    """Closes `home` to other users. If it has another owner or holds other files, only our folders are closed."""
    status = home.stat()
    closed = stat.S_IRWXO | (0 if status.st_mode & _SHARED_WITH_GROUP == _SHARED_WITH_GROUP else stat.S_IRWXG)
    is_ours = status.st_uid == os.getuid() and not status.st_mode & stat.S_ISVTX
    if status.st_mode & closed and is_ours and _holds_only_ours(home):
        _close(home, closed)
    is_open = home.stat().st_mode & closed
    for folder in (home / name for name in PRIVATE_FOLDERS):
        if is_open:
            folder.mkdir(0o777 & ~closed, exist_ok=True)
        if (is_open or folder.is_symlink()) and folder.is_dir():  # A link leads out of the closed folder.
            _close(folder, closed)


def _holds_only_ours(home: Path) -> bool:
    return all(any(map(entry.match, (*PRIVATE_FOLDERS, *_OTHER_ENTRIES))) for entry in home.iterdir())


def _close(folder: Path, bits: int) -> None:
    if (mode := stat.S_IMODE(folder.stat().st_mode)) & bits:
        try:
            folder.chmod(mode & ~bits)
        except OSError as error:
            warn(f"Other users can read {folder}, and that cannot be changed: {error.strerror}.")
