"""What earlier releases stored must open in this one. The fixtures were written by the product from our toy grammar."""

import json
import shutil
from pathlib import Path

import torch
import transformers

from bert_core.backup.restore import restore
from bert_core.settings import Settings
from bert_core.storage.record import RunRecord
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from bert_pipeline.nightly.model_line import ModelLine
from corpus.tokenizer.files import load_tokenizer
from training.data.loader import SampleStream
from training.engine.checkpoints import Checkpoints
from training.export.huggingface import export_checkpoint
from training.model.build import load_model
from training.optim.optimizer import make_optimizer

VERSION_1 = Path(__file__).parent / "fixtures/version-1"


def test_a_backup_of_version_1_with_its_record_model_and_checkpoint(tmp_path):
    workspace = Workspace(tmp_path)
    restored = restore(workspace, str(VERSION_1 / "backup"))
    record = RunRecord.read(workspace.runs / restored.run)
    settings = Settings.model_validate(record.settings)
    exported = load_model(transformers.AutoModelForPreTraining, restored.model)

    model = transformers.AutoModelForPreTraining.from_config(exported.config)
    optimizer = make_optimizer(model, settings.train)
    checkpoints = Checkpoints(workspace.store.checkpoints(record.outputs["train"]), model, optimizer)
    state = checkpoints.load(checkpoints.newest_whole())
    assert (state.step, state.samples) == (2, 8)
    assert state.curve == json.loads(restored.model.with_name("metrics.json").read_text())["curve"]
    torch.testing.assert_close(model.state_dict(), exported.state_dict())
    assert all(optimizer.state[parameter]["step"] == 2 for parameter in model.parameters())
    again = export_checkpoint(checkpoints.newest_whole(), tmp_path / "again")
    torch.testing.assert_close(again.state_dict(), exported.state_dict())
    assert load_tokenizer(tmp_path / "again").get_vocab() == load_tokenizer(restored.model).get_vocab()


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
