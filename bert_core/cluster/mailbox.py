"""The folder, on disk or on S3, through which the flow and one job's processes talk."""

import json
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from bert_core import pause
from bert_core.errors import ERRORS_BY_NAME, PipelineError, error_name, explained
from bert_core.events import Event, emit, listening
from bert_core.files import files_under, replacing
from bert_core.storage import s3

REQUEST, RESULT, PAUSE, HEARTBEAT = "request.json", "result.json", "pause", "heartbeat"
HEARTBEAT_SECONDS = 30
REFUSAL = "refusal.json"
"""A worker's failure that another try would only repeat."""
STEPPING, PAUSABLE = "stepping", b"pausable"
"""There once the workers have their data. It holds the latter if they can stop at any step."""
_EVENTS = TypeAdapter(list[Event])


@dataclass(frozen=True)
class Mailbox:
    url: str

    @property
    def poll_seconds(self) -> float:
        return 2 if s3.is_url(self.url) else 0.1

    def put(self, name: str, content: bytes = b"") -> None:
        if s3.is_url(self.url):
            with s3.explained(f"write to {self.url}"):
                s3.filesystem().pipe_file(f"{self.url}/{name}", content)
        else:
            with replacing(Path(self.url, name)) as temporary:
                temporary.write_bytes(content)

    def get(self, name: str) -> bytes | None:
        if not s3.is_url(self.url):
            with suppress(FileNotFoundError):
                return Path(self.url, name).read_bytes()
        else:
            with s3.explained(f"read {self.url}"), suppress(FileNotFoundError):
                return bytes(s3.filesystem().cat_file(f"{self.url}/{name}"))
        return None

    def remove(self) -> None:
        for name in self._names():
            self.delete(name)
        if not s3.is_url(self.url):
            shutil.rmtree(self.url, ignore_errors=True)

    def put_failure(self, name: str, error: BaseException) -> None:
        failure = explained(error) or error
        self.put(name, json.dumps({"error": error_name(failure), "message": str(failure)}).encode())

    def put_value(self, name: str, value: Any) -> None:
        self.put(name, json.dumps({"value": value}).encode())

    def outcome(self, name: str) -> dict[str, Any] | None:
        """Raises the failure that was put there."""
        outcome: dict[str, Any] | None = json.loads(self.get(name) or "null")
        if outcome and "error" in outcome:
            raise ERRORS_BY_NAME.get(outcome["error"], RuntimeError)(outcome["message"])
        return outcome

    def relay_events(self) -> bool:
        """Whether there were any."""
        names = self._names("events")
        for name in names:
            for event in _EVENTS.validate_json(self.get(name) or "[]"):
                emit(event)
            self.delete(name)
        return bool(names)

    @contextmanager
    def attended(self) -> Iterator[None]:
        """The job's side: a thread sends this process's events, so that no work waits for S3."""
        waiting: list[Event] = []
        is_over = threading.Event()

        def exchange() -> None:
            with suppress(PipelineError, OSError):  # what was not sent stays for the next turn
                if events := waiting[:]:
                    self.put(f"events/{time.time_ns()}-{uuid.uuid4().hex}", _EVENTS.dump_json(events))
                    del waiting[: len(events)]
                if self.get(PAUSE) is not None:
                    pause.requested.set()

        def keep_exchanging() -> None:
            while not is_over.wait(max(self.poll_seconds, 0.25)):
                exchange()

        thread = threading.Thread(target=keep_exchanging, daemon=True)
        thread.start()
        try:
            with listening(waiting.append):
                yield
        finally:
            is_over.set()
            thread.join()
            exchange()

    def send_folder(self, folder: Path) -> None:
        """To a process on another machine. The folder is gone from this one afterwards."""
        with s3.explained(f"write to {self.url}"):
            for file in files_under(folder):
                s3.filesystem().put_file(str(file), f"{self.url}/folder/{file.relative_to(folder)}")
        shutil.rmtree(folder)

    def receive_folder(self, folder: Path) -> None:
        for name in self._names("folder"):
            with s3.explained(f"read {self.url}"), replacing(folder / name.removeprefix("folder/")) as temporary:
                s3.filesystem().get_file(f"{self.url}/{name}", str(temporary))

    def _names(self, folder: str = "") -> list[str]:
        if s3.is_url(self.url):
            return [f"{folder}/{name}".lstrip("/") for name in s3.files_under(f"{self.url}/{folder}".rstrip("/"))]
        files = files_under(Path(self.url, folder))
        return [str(file.relative_to(self.url)) for file in files if file.suffix != ".tmp"]

    def delete(self, name: str) -> None:
        if s3.is_url(self.url):
            with s3.explained(f"delete in {self.url}"):
                s3.filesystem().rm_file(f"{self.url}/{name}")
        else:
            Path(self.url, name).unlink(missing_ok=True)
