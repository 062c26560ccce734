"""Child processes that cannot outlive this one."""

import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


def python_module(module: str, *arguments: str) -> list[str]:
    # -P keeps a `tasks.py` or `corpus/` in the user's current folder from shadowing our packages.
    return [sys.executable, "-P", "-m", module, *arguments]


class Child:
    """Runs a command under `bert_core.processes.guard`. Its output is appended to a log, or else mixed with ours."""

    def __init__(
        self,
        command: list[str],
        environment: Mapping[str, str],
        log: Path | None,
        cwd: Path,
        *,
        keep_orphans: bool = False,
        locks: Sequence[int] = (),
    ) -> None:
        """Starts the command. If `keep_orphans` is set, the processes that it starts outlive it, until `stop`.

        `locks` are file descriptors that the guard keeps open until everything below it has ended.
        """
        self._command = command
        self._lifeline, far_end = socket.socketpair()
        with far_end, log.open("ab") if log else os.fdopen(os.dup(1), "wb") as output:
            self._guard = subprocess.Popen(
                python_module(
                    "bert_core.processes.guard", str(far_end.fileno()), "keep" if keep_orphans else "end", *command
                ),
                env=environment,
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[far_end.fileno(), *locks],
                start_new_session=True,  # Ctrl-C reaches us alone, and we stop our children in order
            )
        self._stopped = False

    @property
    def running(self) -> bool:
        return not self._stopped and not select.select([self._lifeline], [], [], 0)[0]

    @property
    def is_gone(self) -> bool:
        """Tells whether the command and all its orphans have ended."""
        return not self.running and self._guard.poll() is not None

    @property
    def process(self) -> psutil.Process | None:
        """Returns the command's own process, or None once it has ended."""
        for process in psutil.Process(self._guard.pid).children() if self.running else []:
            with suppress(psutil.Error):
                if process.cmdline()[1:] == self._command[1:]:
                    return process
        return None

    def send(self, line: str) -> None:
        """Writes a line to the command's standard input."""
        assert self._guard.stdin
        os.write(self._guard.stdin.fileno(), os.fsencode(line) + b"\n")

    def extend_life(self, seconds: float) -> None:
        """Lets the command go on for this many seconds from now, even if this process is killed."""
        with suppress(OSError):  # it has ended already
            self._lifeline.sendall(f"{seconds}\n".encode())

    def stop(self) -> None:
        """Ends the command, and returns when it and all its descendants are gone."""
        if not self._stopped:
            self._stopped = True
            self.extend_life(0)
            self._lifeline.close()
        self._guard.communicate()
        if self._guard.returncode == -signal.SIGKILL:  # the guard itself was killed, and has ended nothing
            with suppress(ProcessLookupError):
                os.killpg(self._guard.pid, signal.SIGKILL)
