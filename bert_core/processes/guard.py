"""Runs a command, and ends it and all that it started when the caller goes away, even by `kill -9`.

Usage: guard LIFELINE ORPHANS COMMAND...

The caller holds the other end of the socket LIFELINE, which closes when it dies. On it, the caller may send a line with
the seconds that the command may go on without it. The guard closes its sending side when the command has ended.
What the command leaves running is then ended at once, or if ORPHANS is "keep", only when the caller goes away.
"""

import ctypes
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil

GRACE_SECONDS = 5
"""A process has this long between SIGTERM and SIGKILL. Training saves its last checkpoint before either."""
_PR_SET_CHILD_SUBREAPER = 36


def guard(lifeline: socket.socket, keeps_orphans: bool, command: list[str]) -> int:
    if sys.platform == "linux":
        # Orphans become our children, so that none is missed when its own parent dies first.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for ending in (signal.SIGTERM, signal.SIGINT):  # a SIGINT that we inherit as ignored would be so in the child too
        signal.signal(ending, signal.default_int_handler)
    child = subprocess.Popen(command)
    with suppress(KeyboardInterrupt):
        caller = _Caller(lifeline)
        while child.poll() is None and caller.wants_more():
            _reap_orphans(child.pid)
        with suppress(OSError):
            lifeline.shutdown(socket.SHUT_WR)
        while keeps_orphans and _descendants() and caller.wants_more():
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


class _Caller:
    def __init__(self, lifeline: socket.socket) -> None:
        self._lifelines = [lifeline]
        self._spared_until = 0.0

    def wants_more(self) -> bool:
        """Listens for a moment, and tells whether the caller is still there or has asked for more time."""
        for lifeline in select.select(self._lifelines, [], [], 0.2)[0]:
            if lines := lifeline.recv(4096).split():
                self._spared_until = time.monotonic() + float(lines[-1])
            else:
                self._lifelines.clear()
        return bool(self._lifelines) or time.monotonic() < self._spared_until


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _signal_all(processes: set[psutil.Process], number: int, seconds: float) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    psutil.wait_procs(processes, timeout=seconds)


def _reap_orphans(child: int) -> None:
    """Waits for the adopted processes that have ended. Until then they are zombies, and look alive to others."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):  # the last child is gone
            while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid != child:
                os.waitpid(ended.si_pid, 0)


if __name__ == "__main__":
    sys.exit(guard(socket.socket(fileno=int(sys.argv[1])), sys.argv[2] == "keep", sys.argv[3:]))
