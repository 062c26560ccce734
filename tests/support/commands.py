"""Runs the installed commands as a user does, and watches every process that they start."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=300, every=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(every)
    return result


def wait_for_port(port, host="127.0.0.1"):
    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex((host, port)) == 0

    wait_until(is_open, 120)


def _written_to(file):
    """So far, which may end inside a letter."""
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


class Command:
    def __init__(self, *arguments, program="bert-pipeline", cwd=None, inside=(), **environment):
        self._files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self.process = psutil.Popen(
            [*inside, BIN / program, *map(str, arguments)],
            env=os.environ
            | {"HF_HUB_OFFLINE": "1", "COLUMNS": "200"}
            | environment,  # offline, so that nothing looks for MRPC
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._files[0],
            stderr=self._files[1],
        )
        self._titles = defaultdict(set)  # all that each process has had: Ray's workers take their task's name
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.poll() is None:
            self.process.terminate()
            self.wait()

    def wait(self):
        self._watcher.join(1200)
        assert not self._watcher.is_alive(), self.stderr
        return self

    @property
    def status(self):
        return self.process.returncode

    @property
    def stdout(self):
        return _written_to(self._files[0])

    @property
    def stderr(self):
        return _written_to(self._files[1])

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def error(self):
        """The one message of a command that was refused."""
        assert "Traceback" not in self.stderr
        (message,) = [line for line in self.stderr.splitlines() if line.startswith("Error: ")]
        return message

    def started(self, name):
        return [process for process, titles in list(self._titles.items()) if name in "\n".join(titles)]

    def only(self, name):
        """The one process with that in its command line that is running now, apart from its guard."""
        running = [process for process in self.started(name) if process.is_running()]
        (process,) = [each for each in running if each.cmdline() and "bert_core.processes.guard" not in each.cmdline()]
        return process

    def survivors(self):
        alive = []
        for process, titles in list(self._titles.items()):
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(titles)
        return alive

    def _watch(self):
        while self.process.poll() is None:
            with suppress(psutil.Error):
                for child in self.process.children(recursive=True):
                    self._titles[child].add(" ".join(child.cmdline()))
            time.sleep(0.3)


def run(*arguments, **options):
    with Command(*arguments, **options) as command:
        return command.wait()
