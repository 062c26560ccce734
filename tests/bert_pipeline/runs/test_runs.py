import dataclasses
import json
import os
import subprocess
import sys

import pytest

from bert_cli.commands.runs import listing
from bert_core.errors import UserError
from bert_core.files import locked
from bert_core.storage.record import RunRecord
from bert_core.storage.recorder import RunRecorder
from bert_core.workspace import HOME_VARIABLE
from bert_pipeline.runs import list_runs, load_run
from bert_pipeline.runs.resolve_model import resolve_model
from tests.support.prepared import flip_byte
from tests.support.runs import make_run


def prepared_run(workspace):
    record = RunRecord(name="prepared", request="prepared", settings={"until": "balance"}, pins={})
    RunRecorder.begin(workspace.runs, record).finish()


def test_a_run_loads_by_either_name_and_cannot_be_changed(tmp_path):
    _, trained = make_run(tmp_path, alias="mine")
    run = load_run("mine", tmp_path)
    assert [run] == [load_run("run1", str(tmp_path))] == list_runs(tmp_path)
    assert (run.name, run.status, run.model, run.report_html) == ("run1", "finished", trained.folder / "model", None)
    with pytest.raises(dataclasses.FrozenInstanceError):
        run.name = "other"
    with pytest.raises(UserError, match="There is no run other"):
        load_run("other", tmp_path)
    assert (list_runs(tmp_path / "absent"), (tmp_path / "absent").exists()) == ([], False)


def test_the_command_shows_names_and_states(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv(HOME_VARIABLE, str(tmp_path))
    workspace, _ = make_run(tmp_path, alias="mine")
    prepared_run(workspace)
    with locked(workspace.runs / "run1"):
        listing.list_runs(as_json=True)
    runs = {run.pop("run"): run | {"updated": None} for run in json.loads(capfd.readouterr().out)["runs"]}
    unknown = {"updated": None, "heldout_loss": None, "tasks": {}}
    assert runs == {
        "prepared": {"name": None, "state": "done until balance", "steps": None, **unknown},
        "run1": {"name": "mine", "state": "running", "steps": 5, **unknown},
    }
    listing.list_runs(as_json=False)
    assert "mine (run1)" in capfd.readouterr().out


def test_listing_runs_reads_no_weights_even_if_a_copy_has_changed_their_times(tmp_path, monkeypatch):
    _, trained = make_run(tmp_path)
    os.utime(trained.folder / "model/model.safetensors", (0, 0))
    monkeypatch.setattr("bert_core.storage.manifest.file_digest", lambda file: pytest.fail(f"{file} was read"))
    assert [run.steps for run in list_runs(tmp_path)] == [5]


def test_listing_runs_imports_nothing_heavy(tmp_path):
    make_run(tmp_path)
    code = "import sys; from bert_pipeline.runs import list_runs; assert list_runs(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True).stdout
    assert {"prefect", "torch", "ray", "boto3"}.isdisjoint(modules.split())


def test_a_model_is_a_folder_or_a_run_or_else_left_to_the_hub(tmp_path, monkeypatch, notices):
    workspace, trained = make_run(tmp_path / "home", alias="mine")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bert_core.hub.locate_model", lambda name, check_config: name)
    model, names = str(trained.folder / "model"), ("run1", "mine", "org/mine", "bert")
    assert [resolve_model(name, workspace) for name in names] == [model, model, "org/mine", "bert"]
    assert notices.pop() == "mine is the run run1"
    (tmp_path / "mine").mkdir()
    assert (resolve_model("mine", workspace), "For the run, give run1" in notices[0]) == ("mine", True)


def test_a_name_that_gives_no_model_says_why(tmp_path, monkeypatch):
    def not_on_the_hub(name, check_config):
        raise UserError(f"The Hub has no {name}.")

    monkeypatch.setattr("bert_core.hub.locate_model", not_on_the_hub)
    workspace, trained = make_run(tmp_path)
    prepared_run(workspace)
    flip_byte(trained.folder / "model/model.safetensors")
    for name, message in [("prepared", "no model yet"), ("run1", "Restore the run"), ("typo", "If you meant a run")]:
        with pytest.raises(UserError, match=message):
            resolve_model(name, workspace)
