"""How a job reaches its inputs, on a shared disk and on a cluster that shares only S3."""

import os
from pathlib import Path

import pytest

from bert_core.cluster import inputs
from bert_core.cluster.inputs import Input, UsersFolder
from bert_core.cluster.jobs import Job, read_request, write_request
from bert_core.errors import DamagedOutput, UserError
from bert_core.files import file_digest, files_under, write_text
from bert_core.processes.threads import ThreadPool
from bert_core.storage import s3
from bert_core.storage.store import Output, Spec, Store

SPEC = Spec("balance", 1)


class ReadingJob(Job):
    source: Input
    others: list[Input] | None = None
    copy_to: UsersFolder = None


def fill(folder):
    for name in ("train/a", "train/b", "train.txt"):
        write_text(folder / name, f"text of {name}")
    return {}


def rewrite_unnoticeably(file):
    before = file.stat()
    file.write_text(file.read_text().upper())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def on_cluster(job, cache):
    """Returns the job as it arrives on a cluster that shares only S3 with the flow."""
    return read_request(write_request(job.model_copy(update={"mailbox": f"{job.store.url}/jobs/a"}), None), cache)[0]


@pytest.fixture
def s3_store(tmp_path, bucket):
    return Store(tmp_path / "flow/store", f"s3://{bucket}/store")


def test_plain_paths_are_inputs_too(tmp_path):
    fill(tmp_path)
    files = [tmp_path / "train/b", tmp_path / "train.txt"]
    assert ReadingJob(source=files).source.files() == files
    assert ReadingJob(source=[]).source.files() == []
    assert ReadingJob(source=files[0]).source.read() == files[0]
    assert ReadingJob(source=tmp_path / "train").source.files() == [tmp_path / "train/a", files[0]]


def test_damage_is_found_even_right_after_a_good_read(store):
    output = store.build(SPEC, fill)
    job = ReadingJob(source=Input.of(output, "train.txt"), others=[Input.of(output, "train")])
    assert job.others[0].files() == output.paths("train/")
    rewrite_unnoticeably(output.folder / "train/b")
    assert job.source.read().read_text() == "text of train.txt"
    with pytest.raises(DamagedOutput, match="train/b fails its SHA-256"):
        job.read_inputs()
    assert not store.find(SPEC)


def test_the_workers_of_a_machine_share_one_verification_and_a_later_run_does_not(store, monkeypatch):
    reference, read, reads = Input.of(store.build(SPEC, fill)), Output.read, []
    monkeypatch.setattr(Output, "read", lambda output, prefix: reads.append(prefix) or read(output, prefix))
    with ThreadPool(4) as pool:
        list(pool.map(Input.read, [reference.model_copy() for _ in range(4)]))
    assert reads == [""]
    monkeypatch.setattr(inputs, "TRUST_SECONDS", 0)
    reference.read()
    assert reads == ["", ""]


def test_a_cluster_fetches_only_what_it_reads_and_nothing_passes_through_the_flow(s3_store, tmp_path):
    Store(tmp_path / "elsewhere/store", s3_store.url).build(SPEC, fill)
    job = ReadingJob(store=s3_store, source=Input.of(s3_store.find(SPEC), "train"), copy_to=tmp_path)
    arrived = on_cluster(job, cache := tmp_path / "node/store")
    assert [file.read_text() for file in arrived.source.files()] == ["text of train/a", "text of train/b"]
    assert {file.name for file in files_under(cache / SPEC.kind / SPEC.key)} == {"a", "b", "manifest.json"}
    assert [file.name for file in files_under(s3_store.folder(SPEC.kind, SPEC.key))] == ["manifest.json"]
    assert arrived.copy_to is None


def test_a_cluster_does_not_keep_its_copy_of_an_output_that_was_built_anew(s3_store, tmp_path):
    def read_on_cluster(output):
        job = ReadingJob(store=s3_store, source=Input.of(output, "train.txt"))
        return on_cluster(job, tmp_path / "node/store").source.read().read_text()

    assert read_on_cluster(s3_store.build(SPEC, fill)) == "text of train.txt"
    s3.filesystem().rm(s3_store.url, recursive=True)
    other = Store(tmp_path / "elsewhere/store", s3_store.url)
    other.build(SPEC, lambda folder: write_text(folder / "train.txt", "TEXT OF TRAIN.TXT") or {})
    assert read_on_cluster(s3_store.find(SPEC)) == "TEXT OF TRAIN.TXT"


def test_with_a_shared_disk_the_users_paths_arrive_as_they_are(store, tmp_path):
    job = ReadingJob(store=store, mailbox=str(tmp_path), source=Path("/models/mine"), copy_to=tmp_path)
    assert read_request(write_request(job, None), None) == (job, None)


def test_of_a_users_model_only_the_files_that_load_it_go_to_the_cluster(s3_store, tmp_path):
    for name in ("config.json", "model.safetensors", "pytorch_model.bin", "optimizer.pt"):
        write_text(tmp_path / "model" / name, name)
    arrived = on_cluster(ReadingJob(store=s3_store, source=tmp_path / "model"), tmp_path / "node/store")
    assert [file.read_text() for file in arrived.source.files()] == ["config.json", "model.safetensors"]


def test_a_file_that_was_rewritten_never_reaches_the_cluster_under_its_old_digest(s3_store, tmp_path):
    (path := tmp_path / "text.txt").write_text("The first text.")
    job = ReadingJob(store=s3_store, source=Input(path=path, digest=file_digest(path)))
    rewrite_unnoticeably(path)
    with pytest.raises(UserError, match=r"text\.txt.*changed"):
        on_cluster(job, tmp_path / "node/store")
    path.write_text("The first text.")
    arrived = on_cluster(job, tmp_path / "node/store").source
    assert (arrived.is_stored, arrived.read().read_text()) == (True, "The first text.")
