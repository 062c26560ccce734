"""What earlier releases stored must open in this one. The fixtures were written by the product from our toy grammar."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
import transformers

from bert_core.backup.destinations import open_destination
from bert_core.backup.restore import restore
from bert_core.backup.save import back_up
from bert_core.settings import Settings
from bert_core.storage.kinds import KINDS
from bert_core.storage.record import RunRecord, RunStatus, newest_first
from bert_core.storage.recorder import release_pins_of
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from bert_pipeline.nightly.model_line import ModelLine
from bert_pipeline.runs import list_runs, load_run
from corpus.tokenizer.files import load_tokenizer
from training.data.loader import SampleStream
from training.engine.checkpoints import Checkpoints
from training.engine.ranks import Ranks
from training.engine.step_runner import StepRunner
from training.export.huggingface import export_checkpoint
from training.model.build import load_model

VERSION_1 = Path(__file__).parent / "fixtures/version-1"


def test_a_backup_of_version_1_with_its_record_model_and_checkpoint(tmp_path):
    workspace = Workspace(tmp_path)
    restored = restore(workspace, str(VERSION_1 / "backup"))
    record = RunRecord.read(workspace.runs / restored.run)
    settings = Settings.model_validate(record.settings)
    exported = load_model(transformers.AutoModelForPreTraining, restored.model)

    model = transformers.AutoModelForPreTraining.from_config(exported.config)
    runner = StepRunner(model, settings.train, Ranks(torch.device("cpu")), "fp32")
    checkpoints = Checkpoints(workspace.store.checkpoints(record.outputs["train"]), model, runner)
    state = checkpoints.load(checkpoints.newest())
    assert (state.step, state.samples) == (2, 8)
    assert state.curve == json.loads(restored.model.with_name("metrics.json").read_text())["curve"]
    torch.testing.assert_close(model.state_dict(), exported.state_dict())
    assert all(runner.optimizer.state[parameter]["step"] == 2 for parameter in model.parameters())
    again = export_checkpoint(checkpoints.newest(), tmp_path / "again")
    torch.testing.assert_close(again.state_dict(), exported.state_dict())
    assert load_tokenizer(tmp_path / "again").get_vocab() == load_tokenizer(restored.model).get_vocab()


@pytest.fixture
def released(tmp_path):
    """The workspace of the first release. Its backup is beside it."""
    with tarfile.open(VERSION_1.parent / "release-1/workspace.tar.xz") as archive:
        archive.extractall(tmp_path, filter="tar")
    return Workspace(tmp_path / "home")


@pytest.mark.parametrize(
    ("run", "marker", "status"),
    [
        ("paused", "", RunStatus.UNFINISHED),
        ("paused", None, RunStatus.ABANDONED),
        ("finished", "evaluate", RunStatus.STOPPED),
        ("finished", "restored", RunStatus.RESTORED),
        ("finished", None, RunStatus.FINISHED),
    ],
)
def test_the_marker_of_a_version_1_record_becomes_its_status(released, run, marker, status):
    (folder,) = released.runs.glob(f"{run}-*")
    (folder / "unfinished").unlink(missing_ok=True)
    if marker is not None:
        (folder / "unfinished").write_text(marker)
    RunRecord.read(folder).write(folder)
    stored = json.loads((folder / "run.json").read_text())
    assert (stored["format_version"], stored["status"], (folder / "unfinished").exists()) == (2, status, False)


def test_migrating_a_record_keeps_the_order_of_runs_and_uploads_nothing(released):
    order = [record.name for _, record in newest_first(released.runs)]
    (folder,) = released.runs.glob("finished-*")
    destination = open_destination(str(released.home.parent / "backup"))
    (folder / "unfinished").touch()
    release_pins_of(folder)
    assert json.loads((folder / "run.json").read_text())["status"] == "finished"
    assert [record.name for _, record in newest_first(released.runs)] == order
    assert "run.json" not in back_up(released, folder.name, destination).uploaded


def test_the_runs_of_the_release_load_with_their_results(released):
    runs = {run.state: run for run in list_runs(released.home)}
    assert runs.keys() == {"finished", "unfinished", "promoted", "latest"}
    assert {folder.name for folder in released.store.root.glob("[!.]*/")} <= KINDS.keys()
    printed = json.loads((released.home.parent / "results.json").read_text())["finished"]
    finished, paused = load_run(printed["run"], str(released.home)), runs["unfinished"]
    assert finished == runs["finished"]
    assert finished.heldout_loss == finished.results.train.heldout_loss == printed["metrics"]["heldout_loss"]
    assert finished.tasks.keys() == printed["metrics"]["tasks"].keys()
    assert (finished.fetch_model(), finished.report.name) == (finished.model, "report.md")
    assert (paused.model, paused.results, paused.settings.train.steps) == (None, None, 600)
    assert 0 < paused.steps < 600


def test_records_of_version_2_with_their_status_name_and_extended_run(tmp_path):
    shutil.copytree(VERSION_1.with_name("version-2") / "runs", tmp_path / "runs")
    first, longer = load_run("first", tmp_path), load_run("longer", tmp_path)
    assert (first.status, longer.status, longer.state) == (RunStatus.FINISHED, RunStatus.STOPPED, "done until train")
    assert (first.settings.train.steps, longer.settings.train.steps) == (5, 8)
    record = RunRecord.read(longer.folder)
    assert (record.extends, record.has_model, record.holds_pins) == (first.name, True, True)


def test_shards_of_version_1():
    shards = Output.open(VERSION_1 / "shards")
    rows = SampleStream(shards.read(), seed=0).take(0, shards.counters["rows"]).to_pylist()
    tokenizer = load_tokenizer(next(VERSION_1.glob("backup/*/tokenizer")))
    assert sum(len(row["input_ids"]) for row in rows) == shards.counters["tokens"]
    assert {tokenizer.id_to_token(row["input_ids"][row["second_segment_start"] - 1]) for row in rows} == {"[SEP]"}
    assert {row["next_sentence_label"] for row in rows} == {0, 1}


def test_an_unfinished_backup_of_version_1(tmp_path):
    backup = shutil.copytree(next(VERSION_1.glob("backup/*")), tmp_path / "backup")
    (backup / "manifest.json").unlink()
    shutil.copy(VERSION_1 / "unfinished.json", backup)
    restored = restore(workspace := Workspace(tmp_path), str(backup))
    record = RunRecord.read(workspace.runs / restored.run)
    assert (restored.model, restored.step) == (None, 2)
    Output.open(workspace.store.checkpoints(record.training) / "step-00000002").verify()


def test_a_line_of_nightly_models_of_version_1(tmp_path):
    backup = shutil.copytree(VERSION_1 / "backup", tmp_path / "backup")
    shutil.copytree(VERSION_1 / "models", backup / "models")
    line = ModelLine(Workspace(tmp_path / "home"), "recipe", str(backup))
    line.record()
    assert [attempt.outcome for attempt in line.history.attempts] == ["promoted", "rejected"]
    pointer = json.loads((VERSION_1 / "models/recipe/latest.json").read_text())
    weights = [folder / "model.safetensors" for folder in (line.folder / "latest", backup / pointer["model"])]
    assert weights[0].read_bytes() == weights[1].read_bytes()
