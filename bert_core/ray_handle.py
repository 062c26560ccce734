"""The flow's one handle on Ray. Ray's driver takes over signal handlers, so it lives in a child process."""

import json
import os
import shutil
import site
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bert_core.errors import ERRORS_BY_NAME, PassingFault
from bert_core.events import EventFile, say
from bert_core.files import write_json, write_text
from bert_core.processes import Child, python_module
from bert_core.workspace import Workspace

REQUEST, EVENTS, RESULT = "request.json", "events.jsonl", "result.json"
USER_HOME_VARIABLE = "BERT_PIPELINE_USER_HOME"


def return_to_user_home() -> None:
    """Our own Ray starts with another HOME. Once it is up, `~/.aws` must be the user's again."""
    if home := os.environ.get(USER_HOME_VARIABLE):
        os.environ["HOME"] = home


class Job(BaseModel):
    """The base of every request to the entry point."""

    events_file: Path | None = None
    """Where processes other than the driver write their events."""


class RayHandle:
    """Starts Ray at the first call, and anew only after a fault."""

    def __init__(self, workspace: Workspace, address: str | None) -> None:
        self.workspace = workspace
        self.address = address
        self._driver: Child | None = None
        self._temporary_folder = ""

    @property
    def is_running(self) -> bool:
        return bool(self._driver and self._driver.running)

    def call(self, function: str, job: Job) -> Any:
        """Runs `module:name` on `job` in the driver, relays its events, and returns its result."""
        driver = self._running_driver()
        with tempfile.TemporaryDirectory(prefix="job-", dir=self.workspace.ray) as name:
            folder = Path(name)
            events = EventFile(folder / EVENTS)
            job = job.model_copy(update={"events_file": events.path})
            write_json(folder / REQUEST, {"function": function, "job": job.model_dump(mode="json")})
            try:
                with suppress(BrokenPipeError):  # a driver that died is reported below
                    driver.send(name)
                while driver.running and not (folder / RESULT).exists():
                    time.sleep(0.1)
                    events.relay()
                events.relay()
                return self._result(folder / RESULT)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        if self._driver:
            self._driver.stop()
            self._driver = None
            shutil.rmtree(self._temporary_folder, ignore_errors=True)

    def _result(self, file: Path) -> Any:
        if not file.exists():
            raise PassingFault(f"Ray stopped unexpectedly. Its output is in {self.workspace.log_file}")
        result = json.loads(file.read_bytes())
        if "error" in result:
            raise ERRORS_BY_NAME.get(result["error"], RuntimeError)(result["message"])
        return result["value"]

    def _running_driver(self) -> Child:
        if self._driver and self._driver.running:
            return self._driver
        self.close()
        say(f"Joining Ray at {self.address}" if self.address else "Starting Ray")
        self.workspace.ray.mkdir(mode=0o700, exist_ok=True)
        # Ray's sockets live in this folder, and a socket's path may have about 100 bytes: so not in the workspace.
        self._temporary_folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
        command = python_module("bert_core.ray_entry", self.address or "local", self._temporary_folder)
        self._driver = Child(command, self._environment(), self.workspace.log_file, cwd=self.workspace.ray)
        return self._driver

    def _environment(self) -> dict[str, str]:
        common = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload and reinstall the project
            "RAY_TRAIN_ENABLE_STATE_ACTOR_RECONCILIATION": "0",  # needs the dashboard, and logs without end
            "RAY_DEDUP_LOGS_SKIP_REGEX": "Failed to query Ray Train Controller actor state",  # and so does this
            "RAY_COLOR_PREFIX": "0",
        }
        if self.address:
            return os.environ | common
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
        return inherited | common | private
