import shutil
import stat
from pathlib import Path

import pytest

from bert_core.files import files_under
from bert_core.workspace import HOME_VARIABLE, Workspace
from bert_pipeline.serving.export import export_model


@pytest.fixture
def home(tmp_path, monkeypatch, usual_umask):
    monkeypatch.setenv(HOME_VARIABLE, str(tmp_path / "home"))
    return tmp_path / "home"


def modes(*paths):
    return [stat.S_IMODE(path.stat().st_mode) for path in paths]


@pytest.mark.parametrize("folders", [[], ["."], ["store/text", "runs", "models", "logs", "prefect", ".locks"]])
def test_a_new_or_an_existing_workspace_is_closed(home, folders):
    for name in folders:
        (home / name).mkdir(parents=True)
    Workspace.current()
    assert modes(home) == [0o700]


def test_in_a_folder_with_other_things_only_ours_are_closed(home):
    for name in ("website", "store"):
        (home / name).mkdir(parents=True)
    workspace = Workspace.current()
    assert modes(home, home / "website") == [0o755, 0o755]
    assert set(modes(workspace.store.root, workspace.runs, workspace.backups, workspace.log_file.parent)) == {0o700}


def test_a_store_on_another_disk_is_closed(home, tmp_path):
    home.mkdir(), (tmp_path / "disk").mkdir()
    (home / "store").symlink_to(tmp_path / "disk")
    Workspace.current()
    assert modes(home, tmp_path / "disk") == [0o700, 0o700]


def test_a_volume_that_is_shared_with_a_group_stays_so(home):
    home.mkdir()
    home.chmod(0o2777)
    Workspace.current()
    assert modes(home) == [0o2770]


def test_an_exported_model_follows_the_umask(home, tmp_path):
    (checkpoint,) = Path(__file__).parents[1].glob("fixtures/version-1/backup/*/checkpoints/step-*")
    run = checkpoint.parents[1]
    shutil.copytree(checkpoint, copy := tmp_path / "key.checkpoints" / checkpoint.name)
    shutil.copytree(run / "train", tmp_path / "key")
    export_model(str(copy), tmp_path / "served", "huggingface")
    assert (tmp_path / "served/model.safetensors").exists()
    assert (modes(tmp_path / "served"), set(modes(*files_under(tmp_path / "served")))) == ([0o755], {0o644})
