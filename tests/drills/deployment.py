"""A user's own Prefect server, with `bert-pipeline worker` beside it."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from bert_core.storage.store import Output
from tests.support.commands import BIN, Command, free_port, wait_for_port, wait_until
from tests.support.served import Served

ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
RUNS_PROCESSES = ("prefect.engine", "ray::", "/ray/", "bert_core.cluster.ray_entry")


def processes(*titles):
    """Of those in the drill's own network namespace, all of which it has started."""
    ours, found = Path("/proc/self/ns/net").readlink(), []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            line = " ".join(process.cmdline())
            if any(title in line for title in titles) and Path(f"/proc/{process.pid}/ns/net").readlink() == ours:
                found.append(process)
    return found


class Deployment(Served):
    def __init__(self, folder):
        super().__init__(None, port := free_port(), "drill:planted-as-the-login")
        self.port, self.folder = port, folder
        self.environment |= {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "PREFECT_HOME": str(folder),
            "PREFECT_SERVER_API_AUTH_STRING": self.login,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
            "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
        }
        self.start_server()
        self.start_worker()

    def start_server(self):
        address = ["--host", "127.0.0.1", "--port", self.port]
        self.server = Command("server", "start", *address, "--no-ui", program="prefect", **self.environment)
        wait_for_port(self.port)

    def start_worker(self):
        self.worker = worker = Command("worker", "--home", self.folder / "home", **self.environment)
        wait_until(lambda: "started!" in worker.stdout or worker.status is not None)
        assert worker.status is None, worker.stdout + worker.stderr

    def kill_worker(self):
        """Prefect's own process, which `bert-pipeline worker` then starts again."""
        starts = self.worker.stdout.count("started!")
        self.worker.only("worker start").kill()
        wait_until(lambda: self.worker.stdout.count("started!") > starts)

    def stop(self):
        for command in (self.worker, self.server):
            command.process.kill()

    def id_of(self, name):
        return self.get(f"deployments/name/bert-pipeline/{name}")["id"]

    def start(self, home, parameters, name="full", **environment):
        variables = {"env": {"BERT_PIPELINE_HOME": str(home), **environment}}
        created = self.post(
            f"deployments/{self.id_of(name)}/create_flow_run", parameters=parameters, job_variables=variables
        )
        return FlowRun(self, created["id"], Home(home))


class FlowRun:
    def __init__(self, deployment, id, home):
        self.deployment, self.id, self.home = deployment, id, home
        self._state, self._asked_at = None, 0

    @property
    def state(self):
        if time.monotonic() - self._asked_at > 1:
            self._state, self._asked_at = self.deployment.get(f"flow_runs/{self.id}")["state"], time.monotonic()
        return self._state

    @property
    def has_ended(self):
        return self.state["type"] in ENDED

    def reach(self, condition, seconds=300):
        """Waits for something that is to happen while it runs."""
        result = wait_until(lambda: condition() or self.has_ended, seconds)
        assert not self.has_ended, (self.state["message"], self.home.log[-3000:])
        return result

    def end(self, expected="Completed"):
        wait_until(lambda: self.has_ended, 900)
        assert self.state["name"] == expected, (self.state["message"], self.home.log[-3000:])
        return self

    def cancel(self):
        self.deployment.post(f"flow_runs/{self.id}/set_state", state={"type": "CANCELLING"})


class Home:
    """What a workspace shows of its runs."""

    def __init__(self, path):
        self.path = path

    def glob(self, pattern):
        with suppress(FileNotFoundError):  # it is being written
            return sorted(self.path.glob(pattern))
        return []

    @property
    def log(self):
        return "".join(file.read_text(errors="replace") for file in self.glob("logs/*.log"))

    @property
    def flow_process(self):
        return psutil.Process(int(self.glob("logs/*.log")[-1].stem.rpartition("-")[2]))

    @property
    def checkpoints(self):
        return self.glob("store/train/*.checkpoints/step-*[0-9]")

    @property
    def step(self):
        return max((int(folder.name[5:]) for folder in self.checkpoints), default=0)

    @property
    def metrics(self):
        (file,) = self.glob("store/train/*/metrics.json")
        return json.loads(file.read_text())

    def assert_clean(self):
        """No process is left, and whatever has a manifest is whole."""
        with suppress(AssertionError):
            wait_until(lambda: not processes(*RUNS_PROCESSES), 40)
        assert [process.cmdline() for process in processes(*RUNS_PROCESSES)] == []
        for manifest in self.glob("store/**/manifest.json"):
            if manifest.parent.suffix != ".partial":
                Output.open(manifest.parent).verify()
