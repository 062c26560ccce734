"""Helpers for files: digests, atomic writes, and locks between processes."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bert_core.errors import UserError
from bert_core.events import say


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def json_digest(value: object) -> str:
    """Returns a SHA-256 of JSON data that is the same in every process."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` once the block succeeds, so nobody sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        flush_to_disk(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in files_under(folder))


@contextmanager
def locked(path: Path, wait_seconds: float | None = None) -> Iterator[None]:
    """Keeps other processes from writing `path`. The operating system frees the lock when its holder dies.

    If another process has the lock, this waits for `wait_seconds`, or else for as long as it takes.
    """
    lock = _lock_of(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        say(f"Waiting for another run that is writing {path}")
        try:
            lock.acquire(timeout=wait_seconds)
        except Timeout:
            raise UserError(f"Another run is still writing {path}. Let it end, or stop it, and try again.") from None
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    with suppress(Timeout), _lock_of(path).acquire(blocking=False):
        return False
    return True


def _lock_of(path: Path) -> FileLock:
    return FileLock(path.parent / ".locks" / path.name)
