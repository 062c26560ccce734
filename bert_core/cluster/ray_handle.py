"""The flow's handle on a Ray that it starts or joins.

Ray's driver takes over its process's signal handlers, so the handle runs it as a child process.
"""

import os
import tempfile
import threading
from contextlib import suppress
from typing import Any

from bert_core.cluster.job_watcher import JobWatcher
from bert_core.cluster.jobs import Build, Job, write_request
from bert_core.cluster.mailbox import REQUEST, RESULT, Mailbox
from bert_core.cluster.parallel import EMBEDDED_VARIABLE
from bert_core.cluster.ray_isolation import EMBEDDED_ADDRESS, prepare_private_home
from bert_core.errors import TransientError
from bert_core.events import say
from bert_core.hardware.devices import ONE_MACHINE, device_names
from bert_core.hardware.gpu_locks import GpuLocks
from bert_core.processes.child import Child, python_module
from bert_core.processes.temporary_folders import TemporaryFolder
from bert_core.workspace import Workspace

RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload and reinstall the project
    "RAY_TRAIN_ENABLE_STATE_ACTOR_RECONCILIATION": "0",  # it needs the dashboard, and logs without end
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # it is one more process, whose notices we do not read
    "RAY_COLOR_PREFIX": "0",
}
EMBEDDED_SETTINGS = {
    EMBEDDED_VARIABLE: "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the node's address becomes 127.0.0.1
    "RAY_worker_niceness": "0",  # by default, any other busy process would starve training
    "RAY_prestart_worker_first_driver": "0",  # Ray Train cannot use workers that were started ahead
    "RAY_enable_worker_prestart": "0",
    "RAY_enable_metrics_collection": "0",  # there is no dashboard to show them
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # the end of training is noticed only this often
}


class RayHandle:
    """Starts Ray when it is first needed, and again only after a fault or when the run's set of GPUs has changed."""

    shares_no_disk = False

    def __init__(self, workspace: Workspace, address: str | None) -> None:
        self.workspace = workspace
        self.address = address
        self._driver: Child | None = None
        self._temporary_folder: TemporaryFolder | None = None
        self._gpus = GpuLocks()
        self._drivers_gpus: dict[str, str] = {}
        self._turn = threading.Lock()

    @property
    def is_running(self) -> bool:
        return bool(self._driver and self._driver.running)

    def start(self) -> None:
        """Lets Ray come up in the background, unless it must first learn which of this machine's GPUs the run gets."""
        if self.address or not device_names():
            with self._turn:
                self._running_driver()

    def call(self, job: Job, build: Build | None = None) -> Any:
        """Carries the job out in Ray's driver, relays its events, and returns its result. Callers take turns."""
        with self._turn:
            if not self.address:  # a cluster deals out its GPUs itself
                least, most = job.gpus
                if 0 < len(self._gpus.descriptors) < least:
                    self.close()  # the driver holds their locks too, and we would wait for it
                self._gpus.acquire(least, most)
            driver = self._running_driver()
            with tempfile.TemporaryDirectory(prefix="job-", dir=self.workspace.ray) as name:
                mailbox = Mailbox(name)
                job = job.model_copy(update={"mailbox": name, "store": job.store or self.workspace.store})
                mailbox.put(REQUEST, write_request(job, build))
                try:
                    with suppress(BrokenPipeError):  # a driver that died is reported below
                        driver.send(name)
                    JobWatcher(mailbox, lambda: driver.running, job.stall_seconds, driver.extend_life).watch()
                    if mailbox.get(RESULT) is None:
                        raise TransientError(f"Ray stopped unexpectedly. Its output is in {self.workspace.log_file}")
                    return mailbox.outcome(RESULT)
                except BaseException:
                    self._stop_driver()
                    raise

    def close(self) -> None:
        """Stops Ray and frees the GPUs. A later call starts it again."""
        self._stop_driver()
        self._gpus.release()

    def _stop_driver(self) -> None:
        if self._driver:
            self._driver.stop()
        if self._temporary_folder:
            self._temporary_folder.remove()
        self._driver = self._temporary_folder = None

    def _running_driver(self) -> Child:
        """Returns the driver, and starts a new one unless the present one is alive and sees the right GPUs."""
        if self._driver and self._driver.running and self._drivers_gpus == self._gpus.environment:
            return self._driver
        self._stop_driver()
        say(f"Joining Ray at {self.address}" if self.address else "Starting Ray")
        self.workspace.ray.mkdir(mode=0o700, exist_ok=True)
        folder = self._temporary_folder = TemporaryFolder()
        self._drivers_gpus = self._gpus.environment
        command = python_module(
            "bert_core.cluster.ray_entry", "serve", self.address or EMBEDDED_ADDRESS, str(folder.path)
        )
        locks = [folder.lock, *self._gpus.descriptors]  # the driver may outlive us, to finish a checkpoint
        self._driver = Child(command, self._environment(), self.workspace.log_file, cwd=self.workspace.ray, locks=locks)
        return self._driver

    def _environment(self) -> dict[str, str]:
        if self.address:
            return os.environ | RAY_SETTINGS
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH_")}
        private = prepare_private_home(self.workspace.ray) | ONE_MACHINE | self._drivers_gpus
        return inherited | RAY_SETTINGS | EMBEDDED_SETTINGS | private
