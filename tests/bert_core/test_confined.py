import os
import signal
import subprocess
import sys

import psutil
import pytest

from bert_core.errors import TransientError
from bert_core.processes import confined
from tests.support.commands import wait_until


def call(function, *arguments):
    return confined.call(function, *arguments, seconds=0.2, memory=100 << 20)


def test_one_helper_gives_results_and_errors_whatever_is_printed():
    helper = call(os.getpid)
    assert (call(os.write, 1, b"noise"), call(divmod, 7, 2)) == (5, (3, 1))
    with pytest.raises(ZeroDivisionError):
        call(divmod, 7, 0)
    assert call(os.getpid) == helper != os.getpid()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((sum, range(10**12)), confined.OverLimit, "takes over"),
        ((bytearray, 200 << 20), confined.OverLimit, "needs over 100 MiB"),
        ((os.abort,), confined.OverLimit, "crashes"),
        ((signal.raise_signal, signal.SIGKILL), TransientError, "status -9"),
    ],
)
def test_a_call_that_goes_too_far_is_ended_and_the_next_one_works(arguments, error, message):
    with pytest.raises(error, match=message):
        call(*arguments)
    assert call(abs, -1) == 1


def test_the_helper_ends_when_its_caller_is_killed():
    program = (
        "import os; from bert_core.processes.confined import call\n"
        "print(call(os.getpid, seconds=9, memory=1 << 30), flush=True); os.kill(os.getpid(), 9)"
    )
    helper = int(subprocess.run([sys.executable, "-c", program], capture_output=True).stdout)

    def has_ended():
        try:
            return psutil.Process(helper).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_until(has_ended, 30)
