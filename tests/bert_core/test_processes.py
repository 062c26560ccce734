import os
import subprocess
import sys

import psutil

from bert_core.processes import Child
from tests.support.commands import wait_until

# Leaves a daemon behind that has no parent, has its own session, and ignores SIGTERM.
UNRULY = "setsid sh -c '(trap \"\" TERM; exec sleep 600) & echo $! > daemon.tmp; mv daemon.tmp daemon'; sleep 600"


def daemon_in(folder):
    wait_until((folder / "daemon").exists, 30)
    return psutil.Process(int((folder / "daemon").read_text()))


def test_stopping_a_child_ends_all_that_it_started(tmp_path):
    child = Child(["sh", "-c", UNRULY], os.environ, tmp_path / "log", tmp_path)
    daemon = daemon_in(tmp_path)
    child.stop()
    assert not daemon.is_running()


def test_children_end_when_their_parent_is_killed(tmp_path):
    program = (
        "import os, pathlib, sys, time; from bert_core.processes import Child; here = pathlib.Path.cwd();"
        "child = Child(['sh', '-c', sys.argv[1]], os.environ, here / 'log', here); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", program, UNRULY], cwd=tmp_path) as parent:
        daemon = daemon_in(tmp_path)
        parent.kill()
    assert wait_until(lambda: not daemon.is_running(), 30)
