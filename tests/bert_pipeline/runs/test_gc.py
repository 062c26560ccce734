import json
import shutil

import pytest

from bert_cli.commands.runs.gc import collect_garbage
from bert_core.backup.destinations import open_destination
from bert_core.backup.save import back_up
from bert_core.errors import UserError
from bert_core.files import bytes_in, files_under
from bert_core.storage.record import RunRecord, RunStatus, checkpoints_in
from bert_core.storage.recorder import RunRecorder
from bert_core.storage.store import Output, Spec
from bert_core.workspace import HOME_VARIABLE
from tests.support.runs import holding, make_run


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv(HOME_VARIABLE, str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def gc(home, capfd):
    def run(*names, keep=0):
        before = bytes_in(home)
        collect_garbage(list(names), keep, True, True)
        result = json.loads(capfd.readouterr().out)
        assert result["bytes"] == before - bytes_in(home)
        return result

    return run


def backed_up_run(home, url, name="run1"):
    workspace, trained = make_run(home, name, name.encode(), backup=url)
    back_up(workspace, name, open_destination(url or str(workspace.backups)))
    return workspace, trained


@pytest.mark.parametrize("where", ["s3", "folder", "workspace"])
def test_a_model_is_freed_only_if_a_backup_holds_it(home, gc, tmp_path, request, where):
    url = f"s3://{request.getfixturevalue('bucket')}" if where == "s3" else {"folder": str(tmp_path / "b")}.get(where)
    workspace, safe = backed_up_run(home, url, "safe")
    _, lost = backed_up_run(home, url, "lost")
    open_destination(url or str(workspace.backups)).delete("lost/train/model/model.safetensors")
    _, never = make_run(home, "never", backup=url)
    result = gc()
    assert (result["runs"], result["spared"]) == (["safe"], {"lost": "in no backup", "never": "in no backup"})
    assert [bool(Output.find(each.folder)) for each in (safe, lost, never)] == [False, True, True]
    assert list(home.glob("store/balance/[!.]*")) == []

    assert gc("never")["runs"] == ["never"]
    assert {each.stem for each in home.glob("store/train/[!.]*")} == {lost.manifest.key}


def test_only_the_newest_bundles_of_a_runs_files_are_kept(home, gc):
    workspace, _ = make_run(home)
    record = RunRecord.read(folder := workspace.runs / "run1")
    record.pins["files"] = {name: name for name in "abcde"}
    record.write(folder)
    bundles = {}
    for files in ["ab", "de", "abc", "dez", "a"]:
        inputs = {f"file {number}": digest for number, digest in enumerate(files)}
        bundles[files] = workspace.store.build(Spec("text", 4, inputs=inputs), lambda folder: {}).folder
    gc(keep=1)
    assert [files for files, folder in bundles.items() if folder.exists()] == ["de", "abc", "a"]


def test_a_backup_that_cannot_be_reached_counts_as_none(home, gc, s3):
    make_run(home, backup="s3://no-such-bucket")
    assert gc()["spared"] == {"run1": "in no backup"}


@pytest.mark.parametrize("status", [RunStatus.UNFINISHED, RunStatus.ABANDONED])
def test_a_paused_run_outlasts_any_number_of_newer_ones(home, gc, status):
    workspace, trained = make_run(home, "paused")
    shutil.rmtree(trained.folder)
    record = RunRecord.read(folder := workspace.runs / "paused")
    del record.outputs["train"]
    record.status = status
    record.write(folder)
    assert gc() | {"bytes": 0} == {
        "freed": True,
        "bytes": 0,
        "runs": [],
        "folders": [],
        "spared": {"paused": "unfinished"},
    }
    assert len(checkpoints_in(workspace.store.checkpoints(record.training))) == 2
    assert gc("paused", keep=5)["runs"] == ["paused"]
    assert list(home.glob("store/*/[!.]*")) == []


def test_a_run_is_freed_by_the_name_that_the_user_gave_it(home, gc):
    make_run(home, alias="first-try")
    assert gc("first-try", keep=1)["runs"] == ["run1"]


def test_naming_a_copy_of_a_runs_folder_leaves_the_run_alone(home, gc):
    workspace, _ = make_run(home)
    shutil.copytree(workspace.runs / "run1", workspace.runs / "copy")
    assert (gc("copy", keep=5)["runs"], (workspace.runs / "run1/run.json").exists()) == (["copy"], True)


def test_a_run_stays_until_the_one_that_extends_it_has_finished(home, gc):
    workspace, base = backed_up_run(home, None, "base")
    planned = RunRecord(name="longer", request="longer", settings={"until": "backup"}, pins={}, extends="base")
    recorder = RunRecorder.begin(workspace.runs, planned)
    assert gc()["spared"] == {"longer": "unfinished", "base": "being extended"}
    with pytest.raises(UserError, match="is needed by"):
        gc("base")
    assert len(checkpoints_in(workspace.store.checkpoints(base.manifest.key))) == 2
    recorder.note_output("train", Spec("train", 1).key)
    assert gc(keep=1)["spared"] == {"base": "being extended"}
    recorder.finish()
    assert gc(keep=1)["runs"] == ["base"]


def test_kept_models_and_those_of_no_run_go_only_by_name(home, gc):
    workspace, trained = make_run(home)
    shutil.rmtree(workspace.runs / "run1")
    kept = workspace.store.build(Spec("evaluate", 1), holding({"models/weights": b"tuned"}))
    scores = workspace.store.build(Spec("evaluate", 2), holding({"scores.json": b"{}"}))
    spared = gc()["spared"]
    assert sorted(spared.values()) == ["a kept model", "in no backup", "in no backup"]
    assert [bool(Output.find(each.folder)) for each in (trained, kept, scores)] == [True, True, False]
    assert (gc(*spared)["spared"], list(home.glob("store/*/[!.]*"))) == ({}, [])


def test_the_users_files_are_set_aside_and_stay_there(home, gc):
    workspace, trained = backed_up_run(home, None)
    checkpoints = workspace.store.checkpoints(trained.manifest.key)
    (checkpoints / "replaced-1-step-00000005").mkdir()
    files = [trained.folder / "model/model.safetensors", trained.folder / "model/mine", workspace.runs / "run1/notes"]
    files += [checkpoints / "step-00000005/mine", checkpoints / "replaced-1-step-00000005/weights"]
    files += [checkpoints / "my-export/model.onnx", workspace.runs / "run1/logs/notes.txt"]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(str(file))
    assert (gc()["runs"], gc()["folders"]) == (["run1"], [])
    assert {file.read_text() for file in files_under(home / "set-aside")} == set(map(str, files))


def test_a_model_whose_backup_has_rotted_is_spared(home, gc):
    workspace, trained = backed_up_run(home, None)
    (entry,) = trained.entries("model/model.safetensors")
    (copy := workspace.backups / "run1/train" / entry.path).write_bytes(bytes(entry.size))
    entry.stamp(copy)
    assert gc()["runs"] == []
    trained.verify()


def test_a_model_whose_object_on_s3_has_rotted_is_spared(home, gc, s3, bucket):
    _, trained = backed_up_run(home, f"s3://{bucket}")
    (entry,) = trained.entries("model/model.safetensors")
    key = f"run1/train/{entry.path}"
    s3.put_object(Bucket=bucket, Key=key, Body=bytes(entry.size), Metadata={"sha256": entry.sha256})
    assert gc()["runs"] == []
    trained.verify()


def test_a_name_must_be_of_something_that_no_kept_run_needs(home, gc):
    _, trained = make_run(home)
    for name, message in [("run2", "neither a run nor an output"), (str(trained.folder), "is needed by")]:
        with pytest.raises(UserError, match=message):
            gc(name, keep=1)
    trained.verify()
