"""Child processes that cannot outlive this one."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path


def python_module(module: str, *arguments: str) -> list[str]:
    # -P keeps a `tasks.py` or `corpus/` in the user's current folder from shadowing our packages.
    return [sys.executable, "-P", "-m", module, *arguments]


class Child:
    """A command under `bert_core.guard`, with its output appended to a log."""

    def __init__(self, command: list[str], environment: Mapping[str, str], log: Path, cwd: Path) -> None:
        lifeline, self._held_end = os.pipe()
        with log.open("ab") as output:
            self._guard = subprocess.Popen(
                python_module("bert_core.guard", str(lifeline), *command),
                env=environment,
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[lifeline],
                start_new_session=True,  # Ctrl-C reaches us alone, and we stop our children in order
            )
        os.close(lifeline)
        self._stopped = False

    @property
    def running(self) -> bool:
        return self._guard.poll() is None

    def send(self, line: str) -> None:
        assert self._guard.stdin
        os.write(self._guard.stdin.fileno(), os.fsencode(line) + b"\n")

    def wait(self) -> int:
        return self._guard.wait()

    def stop(self) -> None:
        """Returns when the command and all its descendants are gone."""
        if not self._stopped:
            self._stopped = True
            os.close(self._held_end)
        self._guard.communicate()
