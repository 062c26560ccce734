"""The flow's handle on a cluster's Jobs API. A job carries our code, and outlives a flow that is retried."""

import hashlib
import io
import itertools
import os
import shlex
import threading
import time
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from bert_core.cluster.job_watcher import JobWatcher
from bert_core.cluster.jobs import Build, Job, write_request
from bert_core.cluster.mailbox import REQUEST, RESULT, Mailbox
from bert_core.cluster.parallel import NO_SHARED_DISK_VARIABLE
from bert_core.cluster.ray_handle import RAY_SETTINGS
from bert_core.errors import PipelineError, Stalled, TransientError, UserError
from bert_core.events import say
from bert_core.files import json_digest
from bert_core.storage.s3 import ExpiredCredentials
from bert_core.workspace import Workspace

SHIPPED_PACKAGES = ("bert_core", "corpus", "training")
UNFINISHED = ("PENDING", "RUNNING")
POLL_SECONDS = 2


class RayJobs:
    """Runs each job as a Ray job. It calls the HTTP API itself, as Ray's client must match the cluster's version."""

    is_running = False

    def __init__(self, workspace: Workspace, address: str) -> None:
        self.workspace = workspace
        self.address = address
        self.shares_no_disk = bool(workspace.store_url)
        headers = {"Authorization": f"Bearer {token}"} if (token := _token()) else {}
        try:
            self._client = httpx.Client(base_url=f"{address.rstrip('/')}/api/", headers=headers, timeout=60)
        except httpx.InvalidURL:
            raise UserError(f"{address} is no URL. Give --ray-address as http://HOST:8265.") from None
        self._unfinished: set[str] = set()
        self._polled_at = float("-inf")
        self._turn = threading.Lock()

    def start(self) -> None:
        """Does nothing, since the cluster is running already."""

    def call(self, job: Job, build: Build | None = None) -> Any:
        """Works as `RayHandle.call` does. After a transient fault the job goes on, and the next call attaches to it."""
        job = job.model_copy(update={"store": job.store or self.workspace.store})
        with self._turn:
            name = self._submit_or_attach(job, build)
            mailbox = self._mailbox(name)
            try:
                self._follow(name, mailbox, job)
            except Stalled:
                self.close()
                mailbox.destroy()  # so that the retry does not attach to it
                raise
            failure = self._failure(name) if mailbox.get(RESULT) is None else None
            self._unfinished.discard(name)
            try:
                if failure:
                    raise failure
                return mailbox.outcome(RESULT)
            finally:
                mailbox.destroy()

    def close(self) -> None:
        """Stops the jobs of a run that is cancelled, or has given up."""
        while self._unfinished:
            with suppress(PipelineError):  # then the job ends by itself, for want of our heartbeat
                self._request("POST", f"jobs/{self._unfinished.pop()}/stop")

    def _follow(self, name: str, mailbox: Mailbox, job: Job) -> None:
        """Follows the job for as long as it runs, even if our AWS credentials expire. The cluster has its own."""
        while True:
            try:
                return JobWatcher(mailbox, lambda: self._is_unfinished(name), job.stall_seconds).watch()
            except ExpiredCredentials:
                if not self._is_unfinished(name):
                    raise
                # The job would end for want of our heartbeat, so the cluster writes it for us.
                self._submit(f"{name}-heartbeat-{uuid.uuid4().hex[:8]}", "heartbeat", mailbox.url)

    def _mailbox(self, name: str) -> Mailbox:
        store = self.workspace.store
        folder = store.folder("jobs", name)
        return Mailbox(store.url_of(folder) if store.url else str(folder))

    def _submit_or_attach(self, job: Job, build: Build | None) -> str:
        """Submits the job, unless an earlier submission is still at the same work, and returns its name."""
        what = f"{build.spec.kind}-{build.spec.key}" if build else type(job).__name__.removesuffix("Job").lower()
        where = json_digest([self._mailbox("").url, None if build else job.model_dump(mode="json")])[:8]
        # Ray keeps the names of ended jobs, and their logs are worth keeping.
        for name in (f"bert-pipeline-{what}-{where}-{attempt}" for attempt in itertools.count(1)):
            status, mailbox = self._info(name).get("status"), self._mailbox(name)
            if not status:
                break
            if status in UNFINISHED and mailbox.get(REQUEST) and not mailbox.get(RESULT):
                say(f"Attaching to the Ray job {name}, which is still running")
                self._unfinished.add(name)
                return name
        mailbox.destroy()
        mailbox.put(REQUEST, write_request(job.model_copy(update={"mailbox": mailbox.url}), build))
        self._unfinished.add(name)
        self._submit(name, "job", mailbox.url)
        say(f"Submitted the Ray job {name}")
        return name

    def _submit(self, name: str, command: str, mailbox_url: str) -> None:
        submission = {
            "submission_id": name,
            "entrypoint": shlex.join(["python", "-P", "-m", "bert_core.cluster.ray_entry", command, mailbox_url]),
            "runtime_env": {
                "py_modules": [self._upload_code()],
                "env_vars": RAY_SETTINGS | ({NO_SHARED_DISK_VARIABLE: "1"} if self.shares_no_disk else {}),
            },
        }
        self._request("POST", "jobs/", json=submission, must_exist=True)

    def _upload_code(self) -> str:
        """Sends our packages to the cluster, and returns their address there."""
        archive, root = io.BytesIO(), Path(__file__).parents[2]
        with zipfile.ZipFile(archive, "w") as files:
            for file in sorted(file for package in SHIPPED_PACKAGES for file in (root / package).rglob("*.py")):
                files.writestr(zipfile.ZipInfo(file.relative_to(root).as_posix()), file.read_bytes())
        name = f"_ray_pkg_{hashlib.sha256(archive.getvalue()).hexdigest()[:16]}.zip"
        self._request("PUT", f"packages/gcs/{name}", content=archive.getvalue(), must_exist=True)
        return f"gcs://{name}"

    def _is_unfinished(self, name: str) -> bool:
        if time.monotonic() - self._polled_at < POLL_SECONDS:
            return True
        status = self._info(name).get("status")
        self._polled_at = time.monotonic()
        return status in UNFINISHED

    def _failure(self, name: str) -> PipelineError:
        """Explains why a job ended before it could leave a result, and adds the job's log to ours."""
        info, log = self._info(name), self._request("GET", f"jobs/{name}/logs").get("logs", "")
        with self.workspace.log_file.open("a", encoding="utf-8") as file:
            file.write(log)
        cause = (log.strip() or info.get("message") or "the cluster no longer knows it").strip().splitlines()[-1][:500]
        if info.get("status") == "STOPPED":
            return PipelineError(f"The Ray job {name} was stopped on the cluster. Run again to continue.")
        if "ModuleNotFoundError" in cause or info.get("driver_exit_code") == 127:
            return UserError(f"The Ray cluster lacks a dependency ({cause}). Install bert-pipeline on its nodes.")
        if info.get("driver_exit_code") == UserError.exit_status:
            return UserError(f"On the Ray cluster: {cause}")
        return TransientError(f"The Ray job {name} ended with no result: {cause}")

    def _info(self, name: str) -> dict[str, Any]:
        return self._request("GET", f"jobs/{name}")

    def _request(self, method: str, path: str, *, must_exist: bool = False, **content: Any) -> dict[str, Any]:
        """Sends a request to the API, and returns its JSON. The answer is empty for something that does not exist."""
        try:
            answer = self._client.request(method, path, **content)
        except httpx.TransportError as error:
            raise TransientError(
                f"Cannot reach Ray's Jobs API at {self.address}: {error}. Check --ray-address."
            ) from None
        if answer.status_code in (401, 403):
            raise UserError(
                f"The Ray cluster at {self.address} refuses us. Put its token in RAY_AUTH_TOKEN, "
                "or if it has none, set RAY_AUTH_MODE=disabled."
            )
        if answer.status_code == 404 and not must_exist:
            return {}
        if answer.is_server_error or answer.status_code in (400, 429):  # 400: another run has just taken the name
            cause = answer.text.strip().rpartition("\n")[2][:300]
            raise TransientError(f"Ray's Jobs API at {self.address} answered {answer.status_code}: {cause}")
        with suppress(ValueError, TypeError):
            if answer.is_success:
                return dict(answer.json()) if answer.content else {}
        raise UserError(f"{self.address} is not Ray's Jobs API. Give the dashboard's address, as in http://HOST:8265.")


def _token() -> str:
    """Reads the cluster's token from where Ray's own tools take it."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":  # such a cluster refuses any token
        return ""
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    file = Path(named or "~/.ray/auth_token").expanduser()
    if not (token := os.environ.get("RAY_AUTH_TOKEN", "")) and (named or file.is_file()):
        try:
            token = file.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise UserError(f"Cannot read Ray's token from {file}: {error.strerror}.") from None
    if not (token.isascii() and token.strip().isprintable()):
        raise UserError("Ray's token has characters that no token has. Check RAY_AUTH_TOKEN, or its file.")
    return token.strip()
