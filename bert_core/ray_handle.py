"""The flow's handle on a Ray that it starts or joins, through a child process: a driver takes over signal handlers."""

import os
import shutil
import site
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from bert_core.errors import PassingFault
from bert_core.events import say
from bert_core.files import write_text
from bert_core.following import Follower
from bert_core.jobs import Build, Job, write_request
from bert_core.mailbox import REQUEST, RESULT, Mailbox
from bert_core.processes import Child, python_module
from bert_core.workspace import Workspace

RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload and reinstall the project
    "RAY_TRAIN_ENABLE_STATE_ACTOR_RECONCILIATION": "0",  # needs the dashboard, and logs without end
    "RAY_DEDUP_LOGS_SKIP_REGEX": "Failed to query Ray Train Controller actor state",  # and so does this
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one more process at each start, whose notices we do not read
    "RAY_COLOR_PREFIX": "0",
}
APART_VARIABLE = "BERT_PIPELINE_APART"
"""Set in a job whose machines have no folder in common but S3."""
USER_HOME_VARIABLE = "BERT_PIPELINE_USER_HOME"


def return_to_user_home() -> None:
    """Our own Ray starts with another HOME. Once it is up, `~/.aws` must be the user's again."""
    if home := os.environ.get(USER_HOME_VARIABLE):
        os.environ["HOME"] = home


class RayHandle:
    """Starts Ray at the first call, and anew only after a fault."""

    is_apart = False

    def __init__(self, workspace: Workspace, address: str | None) -> None:
        self.workspace = workspace
        self.address = address
        self._driver: Child | None = None
        self._temporary_folder = ""

    @property
    def is_running(self) -> bool:
        return bool(self._driver and self._driver.running)

    def call(self, function: str, job: Job, build: Build | None = None) -> Any:
        """Runs `module:name` on `job` in the driver, relays its events, and returns its result."""
        driver = self._running_driver()
        with tempfile.TemporaryDirectory(prefix="job-", dir=self.workspace.ray) as name:
            mailbox = Mailbox(name)
            job = job.model_copy(update={"mailbox": name, "store": job.store or self.workspace.store})
            mailbox.put(REQUEST, write_request(function, job, build))
            try:
                with suppress(BrokenPipeError):  # a driver that died is reported below
                    driver.send(name)
                Follower(mailbox, lambda: driver.running, job.stall_seconds).follow()
                if not (outcome := mailbox.outcome(RESULT)):
                    raise PassingFault(f"Ray stopped unexpectedly. Its output is in {self.workspace.log_file}")
                return outcome["value"]
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        if self._driver:
            self._driver.stop()
            self._driver = None
            shutil.rmtree(self._temporary_folder, ignore_errors=True)

    def _running_driver(self) -> Child:
        if self._driver and self._driver.running:
            return self._driver
        self.close()
        say(f"Joining Ray at {self.address}" if self.address else "Starting Ray")
        self.workspace.ray.mkdir(mode=0o700, exist_ok=True)
        # Ray's sockets live in this folder, and a socket's path may have about 100 bytes: so not in the workspace.
        self._temporary_folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
        command = python_module("bert_core.ray_entry", "serve", self.address or "local", self._temporary_folder)
        self._driver = Child(command, self._environment(), self.workspace.log_file, cwd=self.workspace.ray)
        return self._driver

    def _environment(self) -> dict[str, str]:
        if self.address:
            return os.environ | RAY_SETTINGS
        # Unless ~/ray_bootstrap_config.yaml exists, the head asks cloud metadata addresses where it is running.
        # A home of its own also keeps Ray's token apart from the user's.
        write_text(self.workspace.ray / "ray_bootstrap_config.yaml", "provider: {type: local}\n")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH_")}
        loopback = "lo" if os.uname().sysname == "Linux" else "lo0"
        private = {
            "HOME": str(self.workspace.ray),
            USER_HOME_VARIABLE: str(Path.home()),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the node's address becomes 127.0.0.1
            "RAY_worker_niceness": "0",  # by default, any other busy process would starve training
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
        }
        return inherited | RAY_SETTINGS | private
