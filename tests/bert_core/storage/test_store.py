import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bert_core.errors import DamagedOutput, UserError
from bert_core.storage.set_aside import contents_of
from bert_core.storage.store import USES, Spec, Store, discard
from tests.support.prepared import flip_byte

SPEC = Spec("example", 1, {"size": 3}, {"input": "abc"})


class Builder:
    def __init__(self, **counters):
        self.calls = 0
        self.counters = counters

    def __call__(self, folder):
        self.calls += 1
        time.sleep(0.05)
        (folder / "data").write_text("some content")
        return self.counters


def test_keys_never_change():
    """Users' caches and checkpoints are found by them."""
    assert SPEC.key == "d4e82d7e38939c62781e"


def test_two_runs_at_once_build_an_output_once(store):
    builder = Builder()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: store.build(SPEC, builder), range(2))
    assert (builder.calls, first) == (1, second)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "data").unlink(),
        lambda folder: (folder / "data").write_text("some"),
        lambda folder: (folder / "data").write_text("some CONTENT"),
        lambda folder: (folder / "manifest.json").write_text("{"),
    ],
)
def test_a_damaged_output_is_rebuilt_with_a_warning(store, notices, damage):
    builder = Builder()
    damage(store.build(SPEC, builder).folder)
    assert store.build(SPEC, builder).read_file("data").read_text() == "some content"
    assert builder.calls == 2
    assert "is damaged" in notices[0]


@pytest.mark.parametrize("is_read_first", [False, True])
@pytest.mark.parametrize(("kind", "saved"), [("train", ["edited", "mine", "ours"]), ("balance", ["edited", "mine"])])
def test_a_rebuild_sets_the_users_files_aside(store, tmp_path, notices, kind, saved, is_read_first):
    def build(folder):
        return {name: (folder / name).write_text("ours") for name in ("config", "weights")}

    output = store.build(Spec(kind, 1), build)
    (output.folder / "config").write_text("edited")
    (output.folder / "notes").write_text("mine")
    if is_read_first:
        with pytest.raises(DamagedOutput):
            output.read()
    assert store.build(Spec(kind, 1), build).read_file("config").read_text() == "ours"
    (aside,) = tmp_path.glob("set-aside/*")
    assert sorted(file.read_text() for file in contents_of(aside)) == saved
    assert str(aside) in notices[-1]


def test_an_edit_in_the_cache_of_a_store_on_s3_is_set_aside(tmp_path, bucket):
    output = Store(tmp_path / "store", f"s3://{bucket}").build(Spec("train", 1), Builder())
    (output.folder / "data").write_text("edited")
    assert output.read_file("data").read_text() == "some content"
    assert [file.read_text() for file in tmp_path.glob("set-aside/*/data")] == ["edited"]


def test_remembered_digests_keep_another_runs_and_forget_deleted_files(store, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_core.storage.store.SETTLING_SECONDS", -1)
    gone, ours, theirs = files = [tmp_path / name for name in ("gone", "ours", "theirs")]
    for file in files:
        file.write_text(file.name)
    store.digests_of([gone])
    gone.unlink()

    def while_another_run_writes():
        store.digests_of([theirs])
        yield ours

    store.digests_of(while_another_run_writes())
    assert json.loads((store.root / "digests.json").read_text()).keys() == {str(ours), str(theirs)}


def test_the_digest_of_a_file_that_was_just_written_is_not_remembered(store, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_core.storage.store.SETTLING_SECONDS", 3600)
    (file := tmp_path / "corpus.txt").write_text("text")
    assert store.digests_of([file]) and not (store.root / "digests.json").exists()


def test_a_copy_with_new_times_is_not_damaged(store):
    os.utime(store.build(SPEC, Builder()).folder / "data", (0, 0))
    assert store.find(SPEC)


def test_silent_damage_is_caught_on_reading(store):
    output = store.build(SPEC, Builder())
    flip_byte(output.folder / "data")
    with pytest.raises(DamagedOutput, match="SHA-256"):
        output.read()
    assert store.find(SPEC) is None


def test_an_output_is_whole_only_with_those_that_it_uses(store):
    used = store.build(Spec("part", 1), Builder())
    store.build(SPEC, Builder(**{USES: used.as_used}))
    assert store.find(SPEC)
    (used.folder / "data").unlink()
    assert store.find(SPEC) is None
    store.build(Spec("part", 1), lambda folder: {"written": (folder / "data").write_text("other content")})
    assert store.find(SPEC) is None


def test_a_store_on_s3_serves_another_machine_and_mends_damage_on_either_side(tmp_path, s3, bucket):
    here, there, third = (Store(tmp_path / name, f"s3://{bucket}/a store") for name in ("here", "there", "third"))
    builder, key = Builder(), f"a store/example/{SPEC.key}/data"
    here.build(SPEC, builder)
    output = there.build(SPEC, builder)
    assert not (output.folder / "data").exists()
    flip_byte(output.read_file("data"))
    assert output.read_file("data").read_text() == "some content"

    s3.put_object(Bucket=bucket, Key=key, Body=b"some CONTENT")
    assert third.find(SPEC) is None
    here.build(SPEC, builder)
    assert third.find(SPEC).read_file("data").read_text() == "some content"
    assert builder.calls == 1


def test_a_failed_build_leaves_no_output(store):
    def fail(folder):
        (folder / "half").touch()
        raise RuntimeError

    with pytest.raises(RuntimeError):
        store.build(SPEC, fail)
    assert store.find(SPEC) is None
    assert [entry.path for entry in store.build(SPEC, Builder()).manifest.files] == ["data"]


def test_an_output_of_a_later_release_is_refused_and_kept(store):
    manifest = store.build(SPEC, Builder()).folder / "manifest.json"
    manifest.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="format version 2"):
        store.build(SPEC, Builder())
    assert manifest.with_name("data").exists()


def test_an_edit_that_keeps_size_and_time_changes_a_files_digest(store, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_core.storage.store.SETTLING_SECONDS", -1)
    file = tmp_path / "corpus.txt"
    file.write_text("some text")
    before = store.digests_of([file])
    time.sleep(0.02)
    flip_byte(file)
    assert store.digests_of([file]) != before


def test_a_removal_that_is_cut_short_leaves_no_manifest(store, monkeypatch):
    def interrupt(folder):
        raise KeyboardInterrupt

    folder = store.build(SPEC, Builder()).folder
    monkeypatch.setattr("shutil.rmtree", interrupt)
    with pytest.raises(KeyboardInterrupt):
        discard(folder)
    assert [file.name for file in folder.iterdir()] == ["data"]
