import pytest

from bert_core.backup.bucket import Bucket
from bert_core.backup.mirror import Mirror
from bert_core.errors import TransientError
from bert_core.files import files_under
from bert_core.storage.record import checkpoint_name, checkpoints_in
from bert_core.storage.store import Output, Spec, Store, discard, publish
from tests.support.runs import holding

PREFIX = "store/train/key.checkpoints"


@pytest.fixture
def machines(tmp_path, bucket):
    stores = [Store(tmp_path / name, f"s3://{bucket}/store") for name in ("here", "there")]
    return [Mirror.of(store.checkpoints("key"), store) for store in stores]


@pytest.fixture
def keys(s3, bucket):
    return lambda: {each["Key"].removeprefix(f"{PREFIX}/") for each in s3.list_objects_v2(Bucket=bucket)["Contents"]}


@pytest.fixture
def uploads(monkeypatch):
    names, upload = [], Bucket.upload

    def noted(self, file, name, entry, **how):
        names.append(name.partition("/")[2])
        return upload(self, file, name, entry, **how)

    monkeypatch.setattr(Bucket, "upload", noted)
    return names


def save(mirror, step, weights=b"weights"):
    return publish(mirror.folder / checkpoint_name(step), Spec("checkpoint", 1), holding({"weights": weights})).folder


def held(mirror):
    return {
        int(each.name[5:]): Output.open(each).read_file("weights").read_bytes()
        for each in checkpoints_in(mirror.folder)
    }


def files_of(*steps):
    return {f"{checkpoint_name(step)}/{name}" for step in steps for name in ("weights", "manifest.json")}


def test_s3_keeps_what_the_machine_keeps_and_gets_each_manifest_last(machines, keys, uploads):
    here, there = machines
    first = save(here, 1)
    here.push(), here.push()
    assert uploads == ["unfinished.json", "step-00000001/weights", "step-00000001/manifest.json", "unfinished.json"]
    save(here, 2), save(here, 3), discard(first)
    here.push()
    assert (keys(), there.steps()) == ({"unfinished.json", *files_of(2, 3)}, [2, 3])
    there.pull(checkpoint_name(2))
    assert held(there) == {2: b"weights"}
    for folder in checkpoints_in(here.folder):
        discard(folder)
    here.push()
    assert keys() == {"unfinished.json"}


def test_all_machines_load_the_checkpoint_that_s3_has(machines):
    here, there = machines
    for weights in (b"first", b"again"):
        save(here, 1, weights), save(there, 1, b"stale")
        here.push(), there.pull()
        assert held(there) == {1: weights}


def test_an_upload_that_is_cut_off_costs_no_earlier_checkpoint_and_leaves_nothing_behind(machines, keys, monkeypatch):
    def cut_off(self, file, name, entry, **how):
        if name.endswith("manifest.json"):
            raise TransientError("S3 is away.")
        return upload(self, file, name, entry, **how)

    (here, there), upload = machines, Bucket.upload
    first = save(here, 1)
    here.push()
    second = save(here, 2)
    discard(first)
    with monkeypatch.context() as patch, pytest.raises(TransientError):
        patch.setattr(Bucket, "upload", cut_off)
        here.push()
    there.pull()
    assert held(there) == {1: b"weights"}
    save(here, 3), discard(second)
    here.push()
    assert keys() == {"unfinished.json", *files_of(3)}


def test_a_damaged_checkpoint_is_passed_over_until_a_machine_that_has_it_mends_it(machines, s3, bucket, notices):
    here, there = machines
    save(here, 1), save(here, 2), here.push()
    s3.put_object(Bucket=bucket, Key=f"{PREFIX}/step-00000002/weights", Body=b"cut")
    there.pull()
    assert (held(there), "step-00000002/weights has 3 bytes" in notices[0]) == ({1: b"weights"}, True)
    here.push(), there.pull()
    assert held(there) == {1: b"weights", 2: b"weights"}


def test_a_checkpoint_that_is_damaged_on_the_machine_stays_whole_on_s3(machines):
    here, _ = machines
    best = save(here, 1)
    here.push()
    (best / "weights").write_bytes(b"cut")
    save(here, 2), here.push(), here.pull()
    assert held(here) == {1: b"weights", 2: b"weights"}


def test_logs_grow_and_a_sealed_folder_travels_like_a_checkpoint(machines, s3, bucket):
    here, there = machines
    publish(here.folder / "result", Spec("checkpoint", 1), holding({"scores": b"1"}))
    for log in (b"one", b"one two"):
        holding({"tensorboard/events": log})(here.folder)
        here.push(), there.pull()
        assert (there.folder / "tensorboard/events").read_bytes() == log
    assert (Output.open(there.folder / "result").read_file("scores").read_bytes(), there.steps()) == (b"1", [])
    there.remove()
    assert s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 0


def test_a_store_of_the_first_release_has_no_index_and_is_continued(machines, s3, bucket, keys, uploads):
    here, there = machines
    save(here, 1), save(here, 2), (save(here, 3) / "manifest.json").unlink()
    for file in files_under(here.folder):
        s3.put_object(Bucket=bucket, Key=f"{PREFIX}/{file.relative_to(here.folder)}", Body=file.read_bytes())
    there.pull(), there.push()
    assert (held(there), uploads) == ({1: b"weights", 2: b"weights"}, [])
    save(there, 3, b"resumed"), discard(there.folder / checkpoint_name(1))
    there.push(), here.pull()
    assert (keys(), held(here)[3]) == ({"unfinished.json", *files_of(2, 3)}, b"resumed")
