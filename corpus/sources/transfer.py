"""Downloads one file from any kind of source, in steps that can be resumed, and verifies it."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bert_core.errors import TransientError, UserError
from bert_core.files import file_digest
from corpus.sources import http, python_docs, s3
from corpus.sources.files import SourceFile

_APPEND = {"http": http.append, "s3": s3.append, "python": python_docs.append}
SMALLEST_STEP_BYTES, LARGEST_STEP_BYTES = 1 << 18, 1 << 25


class Transfer:
    """The download of one file into `target`. It continues from whatever `target` already holds."""

    def __init__(self, file: SourceFile, target: Path, on_bytes: Callable[[], None] = lambda: None) -> None:
        self.file = file
        self.target = target
        self._on_bytes = on_bytes
        target.touch()
        self._resumed = self.size > 0
        self.whole = self.size == file.size

    @property
    def size(self) -> int:
        return self.target.stat().st_size

    def fetch(self, until: int | None = None) -> None:
        """Fetches up to byte `until`, or to the end. It retries a broken connection while each try brings bytes."""
        while not self.whole and (until is None or self.size < until):
            before = self.size
            try:
                self.whole = _APPEND[self.file.transport](self.file, self.target, until, self._on_bytes)
            except TransientError as fault:
                if not self.size:
                    raise
                if self.size == before:
                    raise TransientError(f"{fault} The {before:,} bytes fetched so far are kept.") from None
                self._resumed = True

    def verify(self) -> None:
        """Checks a whole file against its published checksum, and discards it if that fails."""
        checksum = self.file.checksum
        if not self.whole or not checksum:
            return
        found = file_digest(self.target, checksum.algorithm)
        if found == checksum.digest:
            return
        self.target.unlink()
        message = f"{self.file.location} fails its {checksum.algorithm} checksum: {found}, not {checksum.digest}."
        if self._resumed:  # The fault may lie in the part that we kept, so another try may work.
            raise TransientError(f"{message} The download was discarded.")
        raise UserError(f"{message} The download was discarded. Try another mirror or another date.")


class FetchOnRead(io.RawIOBase):
    """Reads a file that is fetched only as far as it is read."""

    def __init__(self, transfer: Transfer) -> None:
        self._transfer = transfer
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._transfer.size:
            step = min(max(self._position // 4, SMALLEST_STEP_BYTES), LARGEST_STEP_BYTES)
            self._transfer.fetch(until=self._position + step)
        with self._transfer.target.open("rb") as file:
            file.seek(self._position)
            count = file.readinto(buffer)
        self._position += count
        return count
