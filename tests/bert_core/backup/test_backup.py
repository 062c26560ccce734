import json
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from bert_core.backup.destinations import open_destination, write
from bert_core.backup.restore import restore
from bert_core.backup.save import back_up
from bert_core.errors import DamagedOutput, TransientError, UserError
from bert_core.files import files_under
from bert_core.storage import s3 as our_s3
from bert_core.storage.manifest import FileEntry
from bert_core.storage.record import RunRecord, RunStatus, checkpoints_in, find_run
from bert_core.storage.recorder import RunRecorder
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from tests.support.prepared import flip_byte
from tests.support.runs import make_run


@pytest.fixture(params=["s3", "folder"])
def url(request, tmp_path):
    return f"s3://{request.getfixturevalue('bucket')}/a prefix" if request.param == "s3" else str(tmp_path / "backups")


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    return Workspace(tmp_path / "elsewhere")


def overwrite(url, name, data, request):
    if url.startswith("s3://"):
        bucket, prefix = url[5:].split("/", 1)
        request.getfixturevalue("s3").put_object(Bucket=bucket, Key=f"{prefix}/{name}", Body=data)
    else:
        with open(f"{url}/{name}", "wb") as file:  # noqa: PTH123
            file.write(data)


def test_a_run_comes_back_whole_in_another_workspace(tmp_path, url, elsewhere):
    workspace, trained = make_run(tmp_path / "home")
    back_up(workspace, "run1", open_destination(url))
    restored = restore(elsewhere, url)
    assert (restored.run, (restored.model / "model.safetensors").read_bytes()) == ("run1", b"weights")
    assert Output.open(restored.model.parent).manifest == trained.manifest
    assert Output.open(elsewhere.store.checkpoints(trained.manifest.key) / "step-00000005").read()


def test_only_what_differs_is_sent_and_the_manifest_goes_last(tmp_path, url, request):
    workspace, _ = make_run(tmp_path / "home")
    destination, sent = open_destination(url), []
    upload = destination.upload
    destination.upload = lambda file, name, entry, **how: sent.append(name) or upload(file, name, entry, **how)
    back_up(workspace, "run1", destination)
    assert (len(sent), sent[-1]) == (10, "run1/manifest.json")

    sent.clear()
    assert not back_up(workspace, "run1", destination).changed
    assert sent == []

    overwrite(url, "run1/train/model/model.safetensors", b"WEIGHTS", request)
    assert back_up(workspace, "run1", destination).uploaded == ["train/model/model.safetensors"]


def test_a_finished_backup_is_never_overwritten_by_another_model_of_the_same_run(tmp_path, url, elsewhere):
    for name in ("first", "second", "second"):
        saved = back_up(make_run(tmp_path / name, weights=name.encode())[0], "run1", open_destination(url))
    assert saved.url == f"{url}/run1-2"
    for place, weights in [("run1", b"first"), ("run1-2", b"second")]:
        assert (restore(elsewhere, f"{url}/{place}").model / "model.safetensors").read_bytes() == weights


def test_a_large_file_goes_in_parts(tmp_path, s3, bucket, elsewhere):
    weights = random.Random(0).randbytes(17 << 20)
    back_up(make_run(tmp_path / "home", weights=weights)[0], "run1", open_destination(f"s3://{bucket}"))
    assert s3.head_object(Bucket=bucket, Key="run1/train/model/model.safetensors")["ETag"].endswith('-2"')
    assert (restore(elsewhere, f"s3://{bucket}/").model / "model.safetensors").read_bytes() == weights


def test_the_newest_run_is_restored_unless_one_is_named(tmp_path, url, elsewhere):
    for name in ("run10", "run1", "run2"):
        back_up(make_run(tmp_path / "home", name)[0], name, open_destination(url))
    assert [restore(elsewhere, place).run for place in (url, f"{url}/run1")] == ["run2", "run1"]


def in_step(destination, barrier):
    """Its uploads wait for those of another writer, so that both have looked before either writes."""
    upload, waited = destination.upload, set()

    def upload_together(file, name, entry, **how):
        if name in ("run1/train/manifest.json", "run1/manifest.json") and name not in waited:
            waited.add(name)
            with suppress(threading.BrokenBarrierError):
                barrier.wait()
        return upload(file, name, entry, **how)

    destination.upload = upload_together
    return destination


@pytest.mark.parametrize("weights", [(b"first", b"second"), (b"same", b"same")])
def test_two_workspaces_that_back_up_one_run_at_once_can_both_restore(tmp_path, url, weights):
    homes = [make_run(tmp_path / f"home{number}", weights=each)[0] for number, each in enumerate(weights)]
    barrier = threading.Barrier(2)

    def save(workspace):
        (workspace.runs / "run1/report.md").write_text(str(workspace.home))
        os.utime(workspace.runs / "run1/report.md", (0, 0))  # Only their bytes tell the two reports apart.
        try:
            return back_up(workspace, "run1", in_step(open_destination(url), barrier)).url
        finally:
            barrier.abort()

    with ThreadPoolExecutor(2) as pool:
        urls = list(pool.map(save, homes))
    assert len(set(urls)) == len(set(weights))
    for number, (place, expected) in enumerate(zip(urls, weights, strict=True)):
        (fresh := tmp_path / f"fresh{number}").mkdir()
        restored = restore(Workspace(fresh), place)
        assert ((restored.model / "model.safetensors").read_bytes(), restored.damaged) == (expected, {})
        assert open_destination(place).read("train/model/model.safetensors") == expected


def test_a_new_status_is_not_sent_and_a_new_name_is(tmp_path, url, elsewhere, notices):
    workspace, _ = make_run(tmp_path / "home")

    def rerun(alias=None):
        planned = RunRecord.read(workspace.runs / "run1").model_copy(update={"alias": alias})
        recorder = RunRecorder.begin(workspace.runs, planned)
        saved = back_up(workspace, "run1", open_destination(url))
        recorder.finish()
        return saved.uploaded

    rerun()
    assert not back_up(workspace, "run1", open_destination(url)).changed
    assert [rerun(), rerun("best"), rerun(), rerun("best")] == [[], ["run.json"], [], []]
    for home in (workspace, elsewhere):
        restore(home, url)
        record = find_run(home.runs, "best")
        assert (record.name, record.status, notices) == ("run1", RunStatus.RESTORED, [])


def test_restoring_changes_no_name_that_was_given_in_this_workspace(tmp_path, elsewhere, notices):
    back_up(make_run(tmp_path / "home", alias="best")[0], "run1", open_destination(url := str(tmp_path / "backups")))
    make_run(elsewhere.home, "run2", alias="best")
    restore(elsewhere, url)
    assert (find_run(elsewhere.runs, "best").name, find_run(elsewhere.runs, "run1").alias) == ("run2", None)
    assert "run1 is restored without it" in notices[-1]
    make_run(elsewhere.home, alias="renamed")
    restore(elsewhere, url)
    assert find_run(elsewhere.runs, "run1").alias == "renamed"


def test_restoring_waits_out_a_short_outage(tmp_path, elsewhere, monkeypatch, notices):
    back_up(make_run(tmp_path / "home")[0], "run1", destination := open_destination(str(tmp_path / "backups")))
    download, faults = type(destination).download, [TransientError("S3 is away.")] * 2

    def flaky(self, name, file):
        if name == "report.md" and faults:
            raise faults.pop()
        download(self, name, file)

    monkeypatch.setattr(type(destination), "download", flaky)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    assert restore(elsewhere, destination.url).damaged == {}
    assert notices == ["S3 is away. Trying again in 1 s.", "S3 is away. Trying again in 5 s."]


def test_a_path_that_holds_other_bytes_is_left_alone(tmp_path, url, elsewhere):
    workspace, _ = make_run(tmp_path / "home")
    write(destination := open_destination(url), "run1/report.md", "theirs")
    back_up(workspace, "run1", destination)
    assert not back_up(workspace, "run1", destination).changed
    restore(elsewhere, url)
    assert (destination.read("run1/report.md"), (elsewhere.runs / "run1/report.md").read_text()) == (
        b"theirs",
        "report",
    )


@pytest.mark.skipif(not os.environ.get("BERT_PIPELINE_TEST_MINIO"), reason="it is the real server that must refuse")
@pytest.mark.parametrize("size", [1, 17 << 20])
def test_s3_itself_refuses_a_key_that_is_taken_during_the_upload(tmp_path, s3, bucket, monkeypatch, size):
    (file := tmp_path / "file").write_bytes(b"x" * size)
    client = our_s3.client(only_creates=True)
    upload_file = client.upload_file

    def overtaken(*given, **options):
        s3.put_object(Bucket=bucket, Key="name", Body=b"theirs")
        upload_file(*given, **options)

    monkeypatch.setattr(client, "upload_file", overtaken)
    destination = open_destination(f"s3://{bucket}")
    assert (destination.upload(file, "name", FileEntry.of(file, "name")), destination.read("name")) == (
        False,
        b"theirs",
    )


def test_a_backup_of_the_release_is_added_to_and_keeps_its_files(tmp_path, elsewhere):
    backups = shutil.copytree(Path(__file__).parents[2] / "fixtures/version-1/backup", tmp_path / "backups")
    before = {file: file.read_bytes() for file in files_under(backups) if file.parent.parent != backups}
    run = restore(elsewhere, str(backups)).run
    assert not back_up(elsewhere, run, open_destination(str(backups))).changed
    shutil.rmtree(next(elsewhere.home.glob("store/train/*.checkpoints")))
    (elsewhere.runs / run / "notes.txt").write_text("new")
    assert back_up(elsewhere, run, open_destination(str(backups))).uploaded == ["notes.txt"]
    assert all(file.read_bytes() == content for file, content in before.items())
    assert restore(elsewhere, str(backups)).step == 2


@pytest.mark.parametrize(
    ("path", "steps"),
    [
        ("checkpoints/step-00000004/model.safetensors", [5]),
        ("checkpoints/step-00000005/manifest.json", [4]),
        ("train/tensorboard/events", [5, 4]),
        ("report.md", [5, 4]),
        ("run.json", [5, 4]),
    ],
)
def test_one_damaged_file_costs_only_its_own_part(tmp_path, url, elsewhere, request, notices, path, steps):
    _, trained = make_run(tmp_path / "home")
    back_up(Workspace(tmp_path / "home"), "run1", open_destination(url))
    overwrite(url, f"run1/{path}", b"damage", request)
    restored = restore(elsewhere, url)
    assert (list(restored.damaged), restored.step, path in notices[-1]) == ([path], steps[0], True)
    model = elsewhere.store.get("train", trained.manifest.key)
    assert (model.read_folder("model"), model.digest("model/")) == (restored.model, trained.digest("model/"))
    checkpoints = checkpoints_in(elsewhere.store.checkpoints(trained.manifest.key))
    assert [Output.open(each).counters["step"] for each in checkpoints] == steps
    assert b"damage" not in {file.read_bytes() for file in files_under(elsewhere.home)}


def test_a_damaged_model_is_an_error_and_the_checkpoints_are_restored(tmp_path, url, elsewhere, request):
    workspace, trained = make_run(tmp_path / "home")
    back_up(workspace, "run1", open_destination(url))
    overwrite(url, "run1/train/model/model.safetensors", b"weighTs", request)
    with pytest.raises(UserError, match=r"model\.safetensors fails its SHA-256.*again from step-00000005"):
        restore(elsewhere, url)
    assert len(checkpoints_in(elsewhere.store.checkpoints(trained.manifest.key))) == 2
    assert not elsewhere.store.folder("train", trained.manifest.key).exists()
    assert [file.read_text() for file in elsewhere.home.glob("set-aside/*/train/tensorboard/events")] == ["curves"]


def test_a_damaged_file_is_replaced_by_its_copy_in_the_backup(tmp_path, url, elsewhere, request):
    back_up(make_run(tmp_path / "home", weights=b"step 5")[0], "run1", open_destination(url))
    overwrite(url, "run1/train/model/model.safetensors", b"damage", request)
    assert (restore(elsewhere, url).model / "model.safetensors").read_bytes() == b"step 5"


@pytest.mark.parametrize("text", ["{", '{"name": "a web app"}', '{"format_version": 9}'])
def test_a_foreign_or_damaged_manifest_beside_the_backups_is_passed_over(tmp_path, url, elsewhere, notices, text):
    back_up(make_run(tmp_path / "home")[0], "run1", destination := open_destination(url))
    for name in ("manifest.json", "other/manifest.json"):
        write(destination, name, text)
    assert restore(elsewhere, url).run == "run1"
    assert [f"{url}/other/manifest.json" in each for each in notices if "passed over" in each] == [False, True]


def test_restoring_deletes_nothing_of_the_users(tmp_path, notices):
    workspace, trained = make_run(tmp_path / "home")
    back_up(workspace, "run1", open_destination(url := str(tmp_path / "backups")))
    (model := trained.folder / "model").joinpath("mine.txt").write_text("mine")
    restore(workspace, url)
    assert ((model / "mine.txt").read_text(), notices) == ("mine", [])

    (model / "model.safetensors").write_text("edited")
    (workspace.runs / "run1/report.md").write_text("annotated")
    restore(workspace, url)
    aside = files_under(workspace.home / "set-aside")
    assert {"mine", "edited", "annotated"} < {file.read_text() for file in aside}
    assert all(any(str(folder) in each for each in notices) for folder in workspace.home.glob("set-aside/*"))
    assert (model / "model.safetensors").read_bytes() == b"weights"


def test_in_a_folder_the_model_follows_the_umask_and_the_report_is_private(tmp_path, usual_umask):
    back_up(make_run(tmp_path / "home")[0], "run1", open_destination(str(tmp_path / "backups")))
    modes = {"train/model/model.safetensors": 0o644, "run.json": 0o644, "report.md": 0o600}
    modes["train/manifest.json"] = 0o600  # Its counters quote held-out sentences.
    assert {name: (tmp_path / "backups/run1" / name).stat().st_mode & 0o777 for name in modes} == modes


def test_a_backup_whose_own_manifest_is_damaged_still_gives_its_model(tmp_path, notices):
    back_up(make_run(tmp_path / "home")[0], "run1", open_destination(str(tmp_path / "backups")))
    manifest = tmp_path / "backups/run1/manifest.json"
    manifest.write_bytes(manifest.read_bytes()[:-20])
    (empty := tmp_path / "empty").mkdir()
    assert (restore(Workspace(empty), str(manifest.parent)).model / "model.safetensors").read_bytes() == b"weights"
    assert any("checkpoints and reports are left out" in notice for notice in notices)


def test_local_damage_is_not_backed_up(tmp_path, url):
    workspace, trained = make_run(tmp_path / "home")
    flip_byte(trained.folder / "model/model.safetensors")
    with pytest.raises(DamagedOutput):
        back_up(workspace, "run1", open_destination(url))
    assert open_destination(url).read("run1/manifest.json") is None


def test_restoring_keeps_a_different_local_model(tmp_path):
    back_up(make_run(tmp_path / "home")[0], "run1", open_destination(str(tmp_path / "backups")))
    other, _ = make_run(tmp_path / "other", weights=b"trained here")
    restore(other, str(tmp_path / "backups"))
    assert {file.read_bytes() for file in other.home.rglob("model.safetensors")} >= {b"weights", b"trained here"}


@pytest.mark.parametrize("path", ["../escaped", "/escaped", "train/../../escaped"])
def test_a_manifest_cannot_name_a_file_outside_its_backup(tmp_path, elsewhere, path):
    back_up(make_run(tmp_path / "home")[0], "run1", open_destination(str(tmp_path / "backups")))
    file = tmp_path / "backups/run1/manifest.json"
    manifest = json.loads(file.read_text())
    manifest["files"][-1]["path"] = path
    file.write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="outside its backup"):
        restore(elsewhere, str(tmp_path / "backups"))


def test_restoring_from_an_empty_place_says_so(url, elsewhere):
    with pytest.raises(UserError, match="no finished backup"):
        restore(elsewhere, url)


def test_the_write_check_leaves_nothing_and_names_a_missing_bucket(s3, bucket):
    open_destination(f"s3://{bucket}/runs").check_writable()
    assert s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 0
    with pytest.raises(UserError, match="bucket does not exist"):
        open_destination("s3://no-such-bucket/runs").check_writable()


@pytest.mark.skipif(not os.environ.get("BERT_PIPELINE_TEST_MINIO"), reason="moto accepts any credentials")
def test_the_write_check_names_refused_credentials(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    with pytest.raises(UserError, match=r"Cannot write to s3://.*SignatureDoesNotMatch"):
        open_destination(f"s3://{bucket}").check_writable()
