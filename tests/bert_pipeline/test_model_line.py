import json
import shutil

import pytest

from bert_core.backup.destinations import open_destination
from bert_core.backup.save import back_up
from bert_core.errors import UserError
from bert_core.storage.record import RunRecord
from bert_core.storage.store import Spec
from bert_core.workspace import Workspace
from bert_pipeline.nightly.model_line import LOSS, Attempt, ModelLine


def play_night(line, run, outcome, best=None, judged_by=None):
    def write_model(folder):
        (folder / "model").mkdir()
        (folder / "model/weights").write_text(run)
        return {}

    outputs = {
        kind: line.workspace.store.build(Spec(kind, 1, {"run": run}), write_model).manifest.key
        for kind in ("tokenizer", "train")
    }
    RunRecord(name=run, request="", settings={}, pins={}, outputs=outputs).write(line.workspace.runs / run)
    back_up(line.workspace, run, open_destination(line.backup_url))
    keys = {LOSS: next(each.train for each in line.history.attempts if each.run == best)} if best else {}
    attempt = Attempt(outcome=outcome, run=run, fingerprint=run, train=outputs["train"], place=run, best=keys)
    line.record(attempt, judged_by=judged_by)


def latest(line):
    destination = open_destination(line.backup_url)
    there = destination.read(json.loads(destination.read("models/news/latest.json"))["model"] + "/weights").decode()
    assert (line.folder / "latest/weights").read_text() == there
    return there


@pytest.fixture(params=[pytest.param("s3", marks=pytest.mark.slow), "folder"])
def line(request, tmp_path):
    url = f"s3://{request.getfixturevalue('bucket')}/a" if request.param == "s3" else str(tmp_path / "backups")
    line = ModelLine(Workspace(tmp_path / "home"), "news", url)
    for run, outcome in [("a", "promoted"), ("b", "promoted"), ("c", "rejected"), ("d", "promoted"), ("e", "rejected")]:
        play_night(line, run, outcome)
    return line


def test_each_rollback_goes_one_promoted_model_further_back(line):
    assert latest(line) == "d"
    assert [(line.roll_back(None).run, latest(line)) for _ in range(2)] == [("b", "b"), ("a", "a")]
    with pytest.raises(UserError, match="no earlier promoted model"):
        line.roll_back(None)
    assert (line.roll_back("e").run, latest(line), line.history.previous.run) == ("e", "e", "a")
    assert line.history.last_night.fingerprint == "e"
    with pytest.raises(UserError, match="no model of the run f"):
        line.roll_back("f")


def test_a_rollback_takes_the_name_that_the_user_gave_a_run(line):
    RunRecord.read(folder := line.workspace.runs / "a").model_copy(update={"alias": "Good"}).write(folder)
    assert (line.roll_back("Good").run, latest(line)) == ("a", "a")


def test_either_copy_can_be_lost(line, tmp_path):
    shutil.rmtree(line.workspace.home)
    elsewhere = ModelLine(Workspace(tmp_path / "elsewhere"), "news", line.backup_url)
    elsewhere.record()
    assert (latest(elsewhere), elsewhere.roll_back(None).run, latest(elsewhere)) == ("d", "b", "b")

    for name in ("history.json", "latest.json"):
        open_destination(line.backup_url).delete(f"models/news/{name}")
    again = ModelLine(elsewhere.workspace, "news")
    again.record()
    assert (latest(again), len(again.history.attempts)) == ("b", 6)


def test_a_damaged_or_newer_history_is_named_and_not_overwritten(line):
    file = line.folder / "history.json"
    for text, message in [("{", "is damaged"), ("[]", "is damaged"), ('{"format_version": 2}', "Upgrade")]:
        file.write_text(text)
        with pytest.raises(UserError, match=message):
            line.record()
        assert file.read_text() == text


@pytest.mark.parametrize("is_local", [True, False])
def test_the_latest_model_follows_to_another_backup(line, tmp_path, is_local):
    if not is_local:
        shutil.rmtree(line.workspace.store.root)
    moved = ModelLine(line.workspace, "news", str(tmp_path / "moved"))
    moved.record()
    assert latest(moved) == "d"


def test_no_pointer_is_set_to_a_model_that_is_lost(line, tmp_path, notices):
    shutil.rmtree(line.workspace.runs / "d")
    open_destination(line.backup_url).delete("d/manifest.json")
    (moved := ModelLine(line.workspace, "news", str(tmp_path / "moved"))).sync()
    assert ("neither here nor in" in notices[-1], list(tmp_path.glob("moved/models/*/latest.json"))) == (True, [])
    assert (moved.roll_back(None).run, latest(moved)) == ("b", "b")


def test_the_best_model_is_needed_follows_the_backup_and_is_reset_by_a_rollback(line, tmp_path):
    def rivals():
        return [each.run for each in line.history.rivals(LOSS)]

    play_night(line, "f", "promoted", best="a")
    play_night(line, "g", "promoted", best="a")
    assert (rivals(), {each.run for each in line.history.needed}) == (["g", "a"], {"a", "f", "g"})
    ModelLine(line.workspace, "news", str(tmp_path / "moved")).record()
    elsewhere = ModelLine(Workspace(tmp_path / "elsewhere"), "news", str(tmp_path / "moved"))
    elsewhere.record()
    assert (elsewhere.fetch(elsewhere.history.best[LOSS])[1].folder / "model/weights").read_text() == "a"
    assert (line.roll_back(None).run, rivals()) == ("f", ["f", "a"])
    assert (line.roll_back("e").run, rivals()) == ("e", ["e"])


def test_a_rollback_after_the_gate_has_the_last_word(line):
    at_the_gate = line.history
    ModelLine(line.workspace, "news").roll_back(None)
    play_night(line, "f", "promoted", judged_by=at_the_gate)
    assert [(each.run, each.outcome) for each in line.history.attempts[-2:]] == [
        ("f", "promoted"),
        ("b", "rolled back"),
    ]
    assert (latest(line), line.history.last_night.run) == ("b", "f")
