"""Calls a function in a helper process with limits on memory and CPU time.

A parser in C cannot be interrupted, and a malformed file can make it run for hours, fill the memory or crash. One
helper serves all the calls of this process, and is started again only after a call has ended it.
"""

import atexit
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from bert_core.errors import TransientError

Result = TypeVar("Result")
_CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP)
_helpers: dict[int, "subprocess.Popen[bytes]"] = {}
"""The key is the id of the calling process, so that a forked child never talks to its parent's helper."""
_lock = threading.Lock()


class OverLimit(Exception):
    """The call was ended. The message says why, in words that follow "reading it"."""


def call(function: Callable[..., Result], *arguments: object, seconds: float, memory: int) -> Result:
    """Returns the function's result, or raises what it raised. Its module should be quick to import."""
    with _lock:
        helper = _running_helper()
        assert helper.stdin and helper.stdout
        try:
            pickle.dump((function, arguments, seconds, memory), helper.stdin)
            helper.stdin.flush()
            result, error = pickle.load(helper.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = helper.wait()
            stop_helper()
            if -status == signal.SIGPROF:
                raise OverLimit(f"takes over {seconds:.0f} seconds") from None
            if -status not in _CRASHES:  # The file is not to blame if the helper was killed.
                raise TransientError(f"The process that reads documents ended with status {status}.") from None
            result, error = None, MemoryError()
        except BaseException:
            stop_helper()  # Its late answer would be taken for that of the next call.
            raise
    if isinstance(error, MemoryError):
        raise OverLimit(f"crashes or needs over {memory >> 20:,} MiB")
    if error:
        raise error
    return cast(Result, result)


def _running_helper() -> "subprocess.Popen[bytes]":
    if os.getpid() not in _helpers or _helpers[os.getpid()].poll() is not None:
        stop_helper()
        _helpers[os.getpid()] = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # Ray adds our packages to a worker's path.
        )
    return _helpers[os.getpid()]


@atexit.register
def stop_helper() -> None:
    if helper := _helpers.pop(os.getpid(), None):
        with suppress(BrokenPipeError), helper:
            helper.kill()


def _serve() -> None:
    """Answers calls until the caller's end of the pipe is closed, as it is when the caller dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller decides what Ctrl-C means.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints must not be taken for an answer.
    given_limits = resource.getrlimit(resource.RLIMIT_DATA)
    calls = os.fdopen(sys.stdin.fileno(), "rb")
    while calls.peek(1):
        function, arguments, seconds, memory = pickle.load(calls)
        with suppress(ValueError):  # The system's own limit is lower, or it takes none.
            resource.setrlimit(resource.RLIMIT_DATA, (memory, given_limits[1]))
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Nothing handles its signal, which therefore ends the process.
        answer: tuple[Any, Exception | None]
        try:
            answer = function(*arguments), None
        except Exception as error:
            answer = None, error
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, given_limits)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
