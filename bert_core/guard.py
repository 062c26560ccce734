"""Runs a command, and ends it and all that it started when the caller goes away, even by `kill -9`.

Usage: guard LIFELINE COMMAND... The caller holds the other end of the pipe LIFELINE, which closes when it dies.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

GRACE_SECONDS = 5
_PR_SET_CHILD_SUBREAPER = 36


def guard(lifeline: int, command: list[str]) -> int:
    if sys.platform == "linux":
        # Orphans become our children, so that none is missed when its own parent dies first.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for ending in (signal.SIGTERM, signal.SIGINT):  # a SIGINT that we inherit as ignored would be so in the child too
        signal.signal(ending, signal.default_int_handler)
    child = subprocess.Popen(command)
    with suppress(KeyboardInterrupt):
        while child.poll() is None and not select.select([lifeline], [], [], 0.2)[0]:
            _reap_orphans(child.pid)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

    # The child may stop its own in order. Whatever is left is asked, and then killed.
    known = set(_descendants())
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(GRACE_SECONDS)
    status = child.returncode
    _signal_all(known.union(_descendants()), signal.SIGTERM, GRACE_SECONDS)
    while remaining := {process for process in known if process.is_running()}.union(_descendants()):
        _signal_all(remaining, signal.SIGKILL, 1)
        known.clear()
    return 1 if status is None else status


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _signal_all(processes: set[psutil.Process], number: int, seconds: float) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    psutil.wait_procs(processes, timeout=seconds)


def _reap_orphans(child: int) -> None:
    """An adopted process that ended stays a zombie, and looks alive to others, until it is waited for."""
    if sys.platform == "linux":
        while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid != child:
            os.waitpid(ended.si_pid, 0)


if __name__ == "__main__":
    sys.exit(guard(int(sys.argv[1]), sys.argv[2:]))
