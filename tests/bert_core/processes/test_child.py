import os
import signal
import subprocess
import sys

import psutil
import pytest

from bert_core.processes.child import Child
from tests.support.commands import wait_until

# Leaves a daemon behind that has no parent, has its own session, and ignores SIGTERM.
UNRULY = "setsid sh -c '(trap \"\" TERM; exec sleep 600) & echo $! > daemon.tmp; mv daemon.tmp daemon'; sleep 600"


def daemon_in(folder):
    wait_until((folder / "daemon").exists, 30)
    return psutil.Process(int((folder / "daemon").read_text()))


@pytest.mark.slow
def test_stopping_a_child_ends_all_that_it_started(tmp_path):
    child = Child(["sh", "-c", UNRULY], os.environ, tmp_path / "log", tmp_path)
    daemon = daemon_in(tmp_path)
    child.stop()
    assert not daemon.is_running()


def test_children_end_when_their_parent_is_killed(tmp_path):
    program = (
        "import os, pathlib, sys, time; from bert_core.processes.child import Child; here = pathlib.Path.cwd();"
        "child = Child(['sh', '-c', sys.argv[1]], os.environ, here / 'log', here); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", program, UNRULY], cwd=tmp_path) as parent:
        daemon = daemon_in(tmp_path)
        parent.kill()
    assert wait_until(lambda: not daemon.is_running(), 30)


def test_a_spared_child_finishes_after_its_parent_is_killed(tmp_path):
    program = (
        "import os, pathlib, sys, time; from bert_core.processes.child import Child; here = pathlib.Path.cwd();"
        "child = Child(['sh', '-c', sys.argv[1]], os.environ, here / 'log', here); child.extend_life(600);"
        "os.kill(os.getpid(), 9)"
    )
    script = "touch started; until test -e go; do sleep 0.1; done; touch saved"
    assert subprocess.run([sys.executable, "-c", program, script], cwd=tmp_path).returncode == -signal.SIGKILL
    wait_until((tmp_path / "started").exists, 30)
    (tmp_path / "go").touch()
    assert wait_until((tmp_path / "saved").exists, 30)


@pytest.mark.slow
def test_kept_orphans_outlive_the_command_until_it_is_stopped(tmp_path):
    child = Child(["sh", "-c", UNRULY], os.environ, tmp_path / "log", tmp_path, keep_orphans=True)
    daemon = daemon_in(tmp_path)
    child.process.kill()
    wait_until(lambda: not child.running, 30)
    assert (daemon.is_running(), child.is_gone) == (True, False)
    child.stop()
    assert (daemon.is_running(), child.is_gone) == (False, True)


def test_a_command_whose_guard_was_killed_can_still_be_stopped(tmp_path):
    child = Child(["sleep", "600"], os.environ, tmp_path / "log", tmp_path)
    command = wait_until(lambda: child.process, 30)
    command.parent().kill()
    wait_until(lambda: not child.running, 30)
    child.stop()
    assert wait_until(lambda: not command.is_running() or command.status() == psutil.STATUS_ZOMBIE, 30)
