"""Recognises a full disk behind the failures that it causes in other programs, such as Prefect's database."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bert_core.errors import Paused, UserError, WorkspaceFull, explained, no_room

FULL_BELOW_BYTES = 4 << 20
"""A failed write frees what it had taken, so a full disk seldom shows exactly 0 bytes free."""


def is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)
    has_no_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < FULL_BELOW_BYTES
    has_no_inodes = disk.f_files > 0 and disk.f_favail == 0  # A total of 0 means that the disk keeps no count.
    return has_no_bytes or has_no_inodes


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """Refuses to start on a full disk, and replaces an error that one has caused with a message that names it."""
    if is_full(folder):
        raise no_room(folder)
    try:
        yield
    except Exception as error:
        failure = explained(error)
        if isinstance(failure, WorkspaceFull) or (is_full(folder) and not isinstance(failure, UserError | Paused)):
            raise no_room(folder) from None
        raise
