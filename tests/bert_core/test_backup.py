import json
import os
import random

import pytest

from bert_core.backup.destinations import open_destination
from bert_core.backup.restore import restore
from bert_core.backup.save import back_up
from bert_core.errors import DamagedOutput, UserError
from bert_core.record import RunRecord
from bert_core.store import Output, Spec, publish
from bert_core.workspace import Workspace
from tests.support.prepared import flip_byte


def make_run(home, name="run1", weights=b"weights"):
    def write_model(folder):
        (folder / "model").mkdir()
        (folder / "model/model.safetensors").write_bytes(weights)
        return {}

    workspace, spec = Workspace(home), Spec("train", 1, {"run": name})
    trained = workspace.store.build(spec, write_model)
    publish(workspace.store.checkpoints(spec.key) / "step-00000005", Spec("checkpoint", 1), write_model)
    RunRecord(name=name, request="", settings={}, pins={}, outputs={"train": spec.key}).write(workspace.runs / name)
    return workspace, trained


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
    destination.upload = lambda file, name, entry: (upload(file, name, entry), sent.append(name))
    back_up(workspace, "run1", destination)
    assert (len(sent), sent[-1]) == (6, "run1/manifest.json")

    sent.clear()
    assert not back_up(workspace, "run1", destination)["changed"]
    assert sent == []

    overwrite(url, "run1/train/model/model.safetensors", b"WEIGHTS", request)
    assert back_up(workspace, "run1", destination)["uploaded"] == ["train/model/model.safetensors"]


def test_a_finished_backup_is_never_overwritten_by_another_model_of_the_same_run(tmp_path, url, elsewhere):
    for name in ("first", "second", "second"):
        saved = back_up(make_run(tmp_path / name, weights=name.encode())[0], "run1", open_destination(url))
    assert saved["url"] == f"{url}/run1-2"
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


def test_one_wrong_byte_restores_nothing(tmp_path, url, elsewhere, request):
    back_up(make_run(tmp_path / "home")[0], "run1", open_destination(url))
    overwrite(url, "run1/train/model/model.safetensors", b"weighTs", request)
    with pytest.raises(UserError, match=r"model\.safetensors fails its SHA-256"):
        restore(elsewhere, url)
    assert list(elsewhere.home.iterdir()) == []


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
    assert {file.read_bytes() for file in other.home.rglob("model.safetensors")} == {b"weights", b"trained here"}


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
