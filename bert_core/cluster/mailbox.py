"""A mailbox is the folder, on disk or on S3, through which the flow and one job's processes talk."""

import json
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from bert_core import pause
from bert_core.errors import ERRORS_BY_NAME, PipelineError, error_name, explained
from bert_core.events import Event, emit, listening
from bert_core.processes.threads import start_thread
from bert_core.storage import s3
from bert_core.storage.copier import download_files, upload_files

REQUEST, RESULT, PAUSE, HEARTBEAT = "request.json", "result.json", "pause", "heartbeat"
HEARTBEAT_SECONDS = 30
REFUSAL = "refusal.json"
"""A worker leaves a failure in this file if another try would only repeat it."""
STEPPING, PAUSABLE = "stepping", b"pausable"
"""The file STEPPING appears when the job's real work begins. It holds PAUSABLE if that work can stop at any step."""
_EVENTS = TypeAdapter(list[Event])
_UNFINISHED = ".tmp"


@dataclass(frozen=True)
class Mailbox:
    url: str

    @property
    def is_on_s3(self) -> bool:
        """A mailbox is on S3 only if the flow and the job's machines have no disk in common."""
        return s3.is_url(self.url)

    @property
    def poll_seconds(self) -> float:
        return 2 if self.is_on_s3 else 0.05

    def put(self, name: str, content: bytes = b"") -> None:
        path = f"{self.url}/{name}"
        with self._filesystem("write to") as files:
            if self.is_on_s3:
                files.pipe_file(path, content)
            else:  # on a disk, a reader could see half of the file
                files.pipe_file(temporary := f"{path}.{uuid.uuid4().hex}{_UNFINISHED}", content)
                files.mv(temporary, path)

    def get(self, name: str) -> bytes | None:
        with self._filesystem("read") as files, suppress(FileNotFoundError):
            return bytes(files.cat_file(f"{self.url}/{name}"))
        return None

    def delete(self, name: str) -> None:
        with self._filesystem("delete in") as files, suppress(FileNotFoundError):
            files.rm_file(f"{self.url}/{name}")

    def destroy(self) -> None:
        """Deletes the whole mailbox."""
        for name in self._names():
            self.delete(name)
        if not self.is_on_s3:
            shutil.rmtree(self.url, ignore_errors=True)

    def beat(self) -> None:
        """Tells the job that its flow is alive."""
        self.put(HEARTBEAT, uuid.uuid4().bytes)

    def put_failure(self, name: str, error: BaseException) -> None:
        failure = explained(error) or error
        self.put(name, json.dumps({"error": error_name(failure), "message": str(failure)}).encode())

    def put_value(self, name: str, value: Any) -> None:
        self.put(name, json.dumps({"value": value}).encode())

    def outcome(self, name: str) -> Any:
        """Returns the value that was put under the name, or raises the failure. Returns None if there is neither."""
        outcome = json.loads(self.get(name) or "{}")
        if "error" in outcome:
            raise ERRORS_BY_NAME.get(outcome["error"], RuntimeError)(outcome["message"])
        return outcome.get("value")

    def relay_events(self) -> bool:
        """Emits the job's new events in this process, and returns whether there were any."""
        names = self._names("events/")
        for name in names:
            for event in _EVENTS.validate_json(self.get(name) or "[]"):
                emit(event)
            self.delete(name)
        return bool(names)

    @contextmanager
    def connected(self, *, sends_events: bool = True) -> Iterator[None]:
        """Connects a process of the job to the flow: its events go out, and a request to pause comes in.

        A thread does both, so that no work waits for S3.
        """
        unsent: list[Event] = []
        is_over = threading.Event()

        def exchange() -> None:
            with suppress(PipelineError, OSError):  # what was not sent stays for the next turn
                if events := unsent[:]:
                    self.put(f"events/{time.time_ns()}-{uuid.uuid4().hex}", _EVENTS.dump_json(events))
                    del unsent[: len(events)]
                if self.get(PAUSE) is not None:
                    pause_request.set()

        def keep_exchanging() -> None:
            while not is_over.wait(max(self.poll_seconds, 0.25)):
                exchange()

        with ExitStack() as stack:
            pause_request = stack.enter_context(pause.scope())
            if sends_events:
                stack.enter_context(listening(unsent.append))
            exchange()
            thread = start_thread(keep_exchanging)
            try:
                yield
            finally:
                is_over.set()
                thread.join()
                exchange()

    def send_folder(self, folder: Path) -> None:
        """Moves a worker's results into a mailbox on S3. With a mailbox on a shared disk, they stay where they are."""
        if self.is_on_s3:
            upload_files(folder, f"{self.url}/folder")
            shutil.rmtree(folder)

    def receive_folder(self, folder: Path) -> None:
        """Brings what `send_folder` has sent into the same folder on this machine."""
        if self.is_on_s3:
            download_files(f"{self.url}/folder", folder)

    def _names(self, folder: str = "") -> list[str]:
        with self._filesystem("list") as files:
            paths, root = files.find(f"{self.url}/{folder}"), files._strip_protocol(self.url)
        return [path.removeprefix(f"{root}/") for path in paths if not path.endswith(_UNFINISHED)]

    @contextmanager
    def _filesystem(self, verb: str) -> Iterator[Any]:
        """Yields fsspec's file system for this mailbox. An error of S3 then reads "Cannot VERB URL"."""
        if self.is_on_s3:
            with s3.explained(f"{verb} {self.url}"):
                yield s3.filesystem()
        else:
            from fsspec.implementations.local import LocalFileSystem  # a cached run has no use for it

            yield LocalFileSystem(auto_mkdir=True)
