import json
import os
import shutil
import threading

import pytest

from bert_core.backup.destinations import open_destination, write
from bert_core.backup.during_training import LiveBackup
from bert_core.backup.restore import restore, restore_if_unfinished
from bert_core.backup.save import back_up
from bert_core.errors import TransientError, UserError
from bert_core.storage.record import RunRecord, checkpoint_name, checkpoints_in
from bert_core.storage.store import Spec, publish
from bert_core.workspace import Workspace
from tests.support.prepared import flip_byte
from tests.support.s3_proxy import FAULTS, S3Proxy


def writing(**files):
    def build(folder):
        for name, content in files.items():
            (folder / name.replace("_", ".")).write_text(content)
        return {}

    return build


class Training:
    def __init__(self, home, url):
        self.workspace, self.url = Workspace(home), url
        tokenizer = self.workspace.store.build(Spec("tokenizer", 1), writing(tokenizer_json="words")).manifest.key
        self.record = RunRecord(name="run1", request="", settings={}, pins={}, outputs={"tokenizer": tokenizer})
        self.record.training = Spec("train", 1).key
        self.live = LiveBackup(self.workspace, self.record, url, keep=2)

    def save(self, step, best=None, weights="weights"):
        state = json.dumps({"step": step, "best_step": best})
        build = writing(model_safetensors=f"{weights} {step}" * 1000, state_json=state)
        folder = self.live.checkpoints / checkpoint_name(step)
        return publish(folder, Spec("checkpoint", 1), lambda there: build(there) | {"step": step}).folder

    def finish(self, model="{}"):
        self.record.outputs["train"] = self.workspace.store.build(
            Spec("train", 1), writing(metrics_json=model)
        ).manifest.key
        self.record.write(self.workspace.runs / "run1")
        return back_up(self.workspace, "run1", open_destination(self.url))

    def restored(self, home):
        home.mkdir()
        step = restore(Workspace(home), self.url).step
        folders = checkpoints_in(Workspace(home).store.checkpoints(self.record.training))
        assert int(folders[0].name[5:]) == step
        return {int(each.name[5:]): (each / "model.safetensors").read_text().split()[0] for each in folders}


def keys(s3, bucket):
    return {each["Key"] for each in s3.list_objects_v2(Bucket=bucket).get("Contents", [])}


def test_the_last_two_and_the_best_are_kept_and_no_other_key_is_touched(tmp_path, s3, bucket):
    training = Training(tmp_path / "home", f"s3://{bucket}")
    foreign = {
        "run1/checkpoints/step-00000001/notes.txt",
        "run1/checkpoints/step-00000000/state.json",
        "run10/state.json",
    }
    for key in foreign:
        s3.put_object(Bucket=bucket, Key=key, Body=b"theirs")
    for step in range(1, 7):
        training.save(step, best=min(step, 2))
        assert (training.live.send_newest(), training.live.send_newest()) == (step, None)
    assert training.restored(tmp_path / "elsewhere").keys() == {2, 5, 6}
    assert {key.split("/")[2] for key in keys(s3, bucket) - foreign if "step-" in key} == set(
        map(checkpoint_name, (2, 5, 6))
    )

    training.save(7, best=7)
    for step in range(1, 6):
        shutil.rmtree(training.live.checkpoints / checkpoint_name(step))
    listed = training.finish().files
    assert keys(s3, bucket) == {*foreign, "run1/manifest.json", *(f"run1/{path}" for path in listed)}


@pytest.mark.parametrize(("ours", "expected"), [([], {90}), ([1], {1, 90}), ([95], {95})])
def test_a_workspace_takes_over_only_from_a_backup_that_is_ahead(tmp_path, ours, expected):
    lost, here = (Training(tmp_path / name, str(tmp_path / "backups")) for name in ("lost", "here"))
    lost.save(90), lost.live.send_newest()
    here.record.write(here.workspace.runs / "run1")
    for step in ours:
        here.save(step)
    restore_if_unfinished(here.workspace, open_destination(here.url), "run1")
    assert {int(each.name[5:]) for each in checkpoints_in(here.live.checkpoints)} == expected


def test_a_checkpoint_that_training_deletes_during_its_upload_arrives_whole(tmp_path, monkeypatch):
    training = Training(tmp_path / "home", str(tmp_path / "backups"))
    folder, kind = training.save(1), type(open_destination(training.url))
    upload = kind.upload
    monkeypatch.setattr(
        kind, "upload", lambda *given, **how: shutil.rmtree(folder, ignore_errors=True) or upload(*given, **how)
    )
    assert training.live.send_newest() == 1
    assert training.restored(tmp_path / "elsewhere") == {1: "weights"}


def test_damage_is_not_sent_and_a_step_that_is_made_again_replaces_the_old_one(tmp_path, notices):
    training = Training(tmp_path / "home", str(tmp_path / "backups"))
    for step in (1, 2):
        training.save(step)
        training.live.send_newest()
    flip_byte((damaged := training.save(3)) / "model.safetensors")
    assert training.live.send_newest() is None
    assert notices == [f"{damaged} is damaged: model.safetensors fails its SHA-256 check. It is not backed up."]
    shutil.rmtree(damaged)
    training.save(2, weights="other")
    training.live.send_newest()
    assert training.restored(tmp_path / "elsewhere") == {1: "weights", 2: "other"}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_upload_that_fails_leaves_the_backup_as_it_was(tmp_path, s3, bucket, monkeypatch, fault):
    with S3Proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        training = Training(tmp_path / "home", f"s3://{bucket}")
        training.save(1), training.live.send_newest(), training.save(2)
        proxy.fault = fault
        with pytest.raises(TransientError):
            training.live.send_newest()
        proxy.fault = None
        assert training.restored(tmp_path / "before").keys() == {1}
        assert training.live.send_newest() == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tokenizer/tokenizer.json"', '"../tokenizer.json"', "outside its backup"),
        ('"name": "run1"', '"name": "../run1"', "record cannot be read"),
        ('"training": "', '"training": "../', "record cannot be read"),
        ('"sha256": "', '"sha256": "0', "fails its SHA-256"),
    ],
)
def test_an_unfinished_backup_that_is_damaged_or_escapes_restores_nothing(tmp_path, old, new, message):
    training = Training(tmp_path / "home", str(tmp_path / "backups"))
    training.save(1), training.live.send_newest()
    destination = open_destination(training.url)
    write(destination, "run1/unfinished.json", destination.read("run1/unfinished.json").decode().replace(old, new))
    with pytest.raises(UserError, match=message):
        training.restored(tmp_path / "elsewhere")
    assert list((tmp_path / "elsewhere").iterdir()) == []


@pytest.mark.parametrize(("damaged", "expected"), [([1], {2}), ([2], {1}), ([1, 2], set())])
def test_a_fresh_machine_takes_over_the_whole_checkpoints_of_a_damaged_backup(tmp_path, notices, damaged, expected):
    lost, here = (Training(tmp_path / name, str(tmp_path / "backups")) for name in ("lost", "here"))
    for step in (1, 2):
        lost.save(step), lost.live.send_newest()
    for step in damaged:
        flip_byte(tmp_path / "backups/run1/checkpoints" / checkpoint_name(step) / "model.safetensors")
    restore_if_unfinished(here.workspace, open_destination(here.url), "run1")
    assert {int(each.name[5:]) for each in checkpoints_in(here.live.checkpoints)} == expected
    assert all(f"{checkpoint_name(step)}/model.safetensors fails" in notices[0] for step in damaged)


def test_two_machines_that_train_one_run_leave_each_other_a_backup(tmp_path):
    machines = {name: Training(tmp_path / name, str(tmp_path / "backups")) for name in ("first", "second")}
    for step in (1, 2, 3):
        for name, training in machines.items():
            training.save(step, weights=name), training.live.send_newest()
    for name, place in [("second", "run1"), ("first", "run1-2")]:
        machines[name].url += f"/{place}"
        assert machines[name].restored(tmp_path / f"from-{place}") == {2: name, 3: name}


@pytest.mark.parametrize("moment", ["upload", "delete"])
@pytest.mark.parametrize("weights", ["weights", "others"])
def test_a_machine_that_still_trains_does_no_harm_to_a_backup_that_finishes_meanwhile(
    tmp_path, monkeypatch, moment, weights
):
    slow, fast = (Training(tmp_path / name, str(tmp_path / "backups")) for name in ("slow", "fast"))
    for step in (1, 2):
        slow.save(step), slow.live.send_newest()
    for step in (1, 3):
        fast.save(step, weights=weights)
    kind, urls, once = type(open_destination(slow.url)), [], threading.Lock()
    act = getattr(kind, moment)

    def overtaken(destination, *given, **how):
        if "step-" in str(given) and once.acquire(blocking=False):
            urls.append(fast.finish().url)
        return act(destination, *given, **how)

    monkeypatch.setattr(kind, moment, overtaken)
    for step in (3, 4, 5):
        slow.save(step), slow.live.send_newest()
    (fast.url,) = urls
    assert fast.restored(tmp_path / "finished") == {1: weights, 3: weights}
    assert slow.finish("another model").url == f"{fast.url}-2"
