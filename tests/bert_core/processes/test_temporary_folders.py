import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from bert_core.processes import temporary_folders
from bert_core.processes.temporary_folders import TemporaryFolder

OWNER = """
import sys, pathlib
from bert_core.processes import temporary_folders
temporary_folders.ROOT = pathlib.Path(sys.argv[1])
print(temporary_folders.TemporaryFolder().path, flush=True)
input()
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(temporary_folders, "ROOT", tmp_path)
    return tmp_path


def abandoned(root):
    made = subprocess.run([sys.executable, "-c", OWNER, root], input="\n", capture_output=True, text=True, check=True)
    return Path(made.stdout.strip())


def test_a_folder_is_private_and_goes_at_the_next_start_once_its_owner_is_dead(root):
    with subprocess.Popen([sys.executable, "-c", OWNER, root], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        theirs = Path(owner.stdout.readline().decode().strip())
        assert stat.S_IMODE(theirs.stat().st_mode) == 0o700
        first = TemporaryFolder()
        assert theirs.exists()
        owner.kill()
    second = TemporaryFolder()
    assert set(root.iterdir()) == {first.path, second.path}
    first.remove()
    second.remove()
    assert not list(root.iterdir())


def test_a_users_folder_of_a_like_name_stays_and_so_does_what_a_link_points_to(root):
    (root / "bert-backup").mkdir()
    (root / "bert-link").symlink_to(abandoned(root).rename(root / "moved"))
    TemporaryFolder().remove()
    assert {path.name for path in root.iterdir()} == {"bert-backup", "bert-link", "moved"}
    assert list((root / "moved").iterdir())


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away")
def test_another_users_folder_stays(root):
    os.chown(theirs := abandoned(root), 12345, 12345)
    TemporaryFolder().remove()
    assert theirs.exists()
