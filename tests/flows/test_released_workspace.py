"""A workspace and a backup that the first release wrote: every run in them opens, resumes and continues."""

import json
import tarfile
from pathlib import Path

import pytest
import transformers

from bert_core.backup.restore import restore
from bert_core.settings import Settings
from bert_core.storage.record import RunRecord
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from tests.support.commands import run
from tests.support.released import options_of, write_documents

ARCHIVE = Path(__file__).parents[1] / "fixtures/release-1/workspace.tar.xz"


@pytest.fixture
def root(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="tar")
    return tmp_path


@pytest.fixture
def before(root):
    """What the release printed for each run that it finished."""
    return json.loads((root / "results.json").read_text())


def test_every_output_and_record_opens_whole(root):
    outputs = [Output.open(manifest.parent) for manifest in root.glob("home/store/*/*/**/manifest.json")]
    for output in outputs:
        output.verify()
    assert {"tokenizer", "preprocess", "balance", "emit", "train", "checkpoint", "evaluate", "rescore"} <= {
        output.manifest.kind for output in outputs
    }
    records = [RunRecord.read(folder) for folder in root.glob("home/runs/[a-z]*")]
    assert len(records) == 4
    for record in records:
        now = Settings.model_validate(record.settings).model_dump(mode="json")
        for name, stored in record.settings.items():
            assert stored.items() <= now[name].items() if isinstance(stored, dict) else stored == now[name]


def test_every_finished_backup_restores_its_model(root, before):
    (root / "empty").mkdir()
    for result in before.values():
        restored = restore(Workspace(root / "empty"), str(root / "backup" / result["run"]))
        (original,) = root.glob(f"home/store/train/{Path(result['model']).parent.name}/model/model.safetensors")
        assert (restored.model / original.name).read_bytes() == original.read_bytes()
        assert transformers.AutoModelForMaskedLM.from_pretrained(restored.model).config.hidden_size == 16


def test_the_commands_read_its_runs_and_gc_takes_none(root, before):
    def command(*arguments):
        return run(*arguments, "--home=home", "--json", cwd=root).json

    states = {each["run"].partition("-")[0] + " " + each["state"] for each in command("runs")["runs"]}
    assert states == {"paused unfinished", "finished finished", "nightly promoted", "nightly latest"}
    nights = [before[name]["run"] for name in ("first night", "second night")]
    assert all(name in json.dumps(command("compare", *nights)) for name in nights)
    assert command("gc")["runs"] == []


@pytest.mark.slow
def test_the_finished_run_is_not_trained_again(root, before, server):
    (root / "home/runs" / before["finished"]["run"] / "unfinished").touch()  # A rerun that was stopped leaves this.
    again = run("run", *options_of("finished"), cwd=root, **server.environment).json
    assert (again["run"], again["stages"]["train"]["cached"]) == (before["finished"]["run"], True)
    assert not again["stages"]["preprocess"]["cached"]
    assert again["metrics"]["heldout_loss"] == before["finished"]["metrics"]["heldout_loss"]


@pytest.mark.slow
@pytest.mark.parametrize("home", ["home", "empty"])
def test_the_paused_run_resumes_from_its_workspace_or_from_its_backup_alone(root, server, home):
    (folder,) = root.glob("home/runs/paused-*")
    checkpoints = Workspace(root / "home").store.checkpoints(RunRecord.read(folder).training)
    step = max(json.loads(state.read_text())["step"] for state in checkpoints.glob("*/state.json"))
    result = run("run", *options_of("paused", home), cwd=root, **server.environment).json
    assert (result["run"], result["metrics"]["resumed_from_step"]) == (folder.name, step)
    assert 0 < step < result["metrics"]["steps"] == 600
    # A corrected stage may give other samples, so the run keeps its own wherever it still has them.
    assert result["stages"]["preprocess"]["cached"] == (home == "home")


@pytest.mark.slow
def test_the_nightly_line_continues_from_its_latest_model(root, before, server):
    write_documents(root / "nights/3.jsonl", seed=4)
    # The task has 22 dev rows, and its score moves by half with the processor's rounding.
    third = run("run", *options_of("nightly"), "--set=promotion.score_tolerance=0.6", cwd=root, **server.environment)
    assert third.json["nightly"]["outcome"] == "promoted"
    nights = [before["first night"]["run"], before["second night"]["run"], third.json["run"]]
    assert f"Continuing from {nights[1]}" in third.stderr
    for place in ("home", "backup"):
        history = json.loads((root / place / "models/nightly/history.json").read_text())
        assert [attempt["run"] for attempt in history["attempts"]] == nights
