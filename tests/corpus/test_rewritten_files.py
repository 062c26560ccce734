"""A file is rewritten at some moment after the check, and then put back, with its size and time as they were."""

import os
from contextlib import contextmanager

import pytest

from bert_core.errors import UserError
from bert_core.events import listening
from bert_core.storage.store import Store
from corpus.download import Downloader
from corpus.preprocess import preprocess
from corpus.readers.files import pieces, verified_file
from corpus.shard_import import import_shards
from corpus.sources import resolve
from tests.support import texts
from tests.support.prepared import digests, preprocess_job, tiny_settings
from tests.support.shards import ToyShards


def overwrite(file, content):
    stat = file.stat()
    file.write_bytes(content)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@contextmanager
def rewritten(file, content, label):
    """The file has `content` from the start of the step `label` until that step's end."""
    original = file.read_bytes()

    def swap(event):
        if getattr(event, "label", None) == label:
            overwrite(file, original if event.done == event.total else content)

    with listening(swap):
        yield
    overwrite(file, original)


def refused_and_then_right(stage, job_in, root, file, content, label):
    job, original = job_in(root / "disturbed"), file.read_bytes()
    with pytest.raises(UserError, match=f"{file.name} changed during the run"), rewritten(file, content, label):
        stage(job)
    overwrite(file, original)
    stage(job)
    stage(job_in(root / "quiet"))
    assert digests(root / "disturbed/samples") == digests(root / "quiet/samples")


@pytest.mark.parametrize(("piece_bytes", "label"), [(1 << 20, "Extracting"), (5000, "Opening"), (5000, "Extracting")])
def test_text_is_cached_only_under_the_digest_of_the_bytes_that_were_read(tmp_path, monkeypatch, piece_bytes, label):
    monkeypatch.setattr(pieces, "PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(verified_file, "BLOCK_BYTES", 1000)
    files = [texts.write_corpus(tmp_path / f"{seed}.jsonl", texts.documents(100, seed)) for seed in range(2)]
    content = b"miner".join(files[1].read_bytes().rsplit(b"baker", 1))
    settings = tiny_settings()
    refused_and_then_right(
        preprocess, lambda root: preprocess_job(root, files, settings), tmp_path, files[1], content, label
    )


@pytest.mark.parametrize(
    ("to", "label"), [("native", "Verifying"), *((to, "Reading shards") for to in ("lddl", "hdf5", "tfrecord"))]
)
def test_shards_are_imported_only_under_the_digest_of_the_bytes_that_were_read(tmp_path, to, label):
    files = sorted(ToyShards(tmp_path / "toy").written(tmp_path / "shards", to).glob("[!.]*"))
    settings, content = tiny_settings("tokenizer.source=given"), files[0].read_bytes()
    refused_and_then_right(
        import_shards, lambda root: preprocess_job(root, files, settings), tmp_path, files[1], content, label
    )


def test_a_cap_counts_only_the_documents_of_the_file_that_was_checked(tmp_path):
    file, store = texts.write_corpus(tmp_path / "a.jsonl", texts.documents(20)), Store(tmp_path / "store")
    corpus = tiny_settings(f"corpus.sources={file}", "corpus.max_documents=10").corpus
    sources = resolve.resolve(corpus, resolve.Pins(), store)
    texts.write_corpus(file, texts.documents(5))
    with pytest.raises(UserError, match="changed during the run"):
        Downloader(store, corpus, sources).fetch_all()
