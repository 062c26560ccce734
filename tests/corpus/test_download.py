import bz2
import functools
import gzip
import hashlib
import json
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core.errors import TransientError, UserError
from bert_core.settings import CorpusSettings
from corpus.download import Downloader
from corpus.filters.drops import Drops
from corpus.sources import resolve
from tests.support import texts

PART = bz2.compress(texts.dump(texts.documents(200)))


def download(store, *sources, **settings):
    corpus = CorpusSettings(sources=list(sources), **settings)
    return Downloader(store, corpus, resolve.resolve(corpus, resolve.pin(corpus, resolve.Pins()), store)).fetch_all()


def ranges(mirror):
    return [headers["Range"] for path, headers in mirror.requests if path.endswith(".bz2")]


def test_latest_is_the_newest_finished_dump(store, mirror):
    mirror.add_dump("20260101", [b"old"])
    mirror.add_dump("20260201", [PART])
    mirror.add_dump("20260301", [b"unfinished"], status="in-progress")
    (file,) = download(store, "wikipedia:en", mirror=mirror.url)
    assert ("/20260201/" in file.name, file.content.path.read_bytes()) == (True, PART)
    assert all(
        re.fullmatch(r"bert-pipeline/\S+ \(.+\) httpx/\S+", headers["User-Agent"]) for _, headers in mirror.requests
    )
    assert download(store, "wikipedia:en@2026-01-01", mirror=mirror.url)[0].content.path.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("wikipedia:en@20250101", "no finished dump of 20250101. It lists: 20260101"),
        ("wikipedia:xx", "Check the language"),
        ("wikipedia:en@yesterday", "no Wikipedia source"),
    ],
)
def test_a_date_is_never_swapped_for_another(store, mirror, source, message):
    mirror.add_dump("20260101", [PART])
    with pytest.raises(UserError, match=message):
        download(store, source, mirror=mirror.url)


def test_the_newer_export_layout_is_found_and_verified(store, mirror):
    mirror.add_dump("20260101", [b"classic"])
    root = "/other/mediawiki_content_current/enwiki"
    mirror.files[f"{root}/"] = b'<html><a href="2026-02-01/">2026-02-01/</a> <a href="2026-03-01/">unfinished</a>'
    parts = {"enwiki-2026-02-01-p100p200.xml.bz2": b"second", "enwiki-2026-02-01-p9p99.xml.bz2": b"first"}
    sums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in parts.items())
    for name, content in (parts | {"SHA256SUMS": sums.encode()}).items():
        mirror.files[f"{root}/2026-02-01/xml/bzip2/{name}"] = content
    mirror.files[second := f"{root}/2026-02-01/xml/bzip2/enwiki-2026-02-01-p100p200.xml.bz2"] = b"SECOND"
    with pytest.raises(UserError, match="fails its sha256 checksum"):
        download(store, "wikipedia:en", mirror=mirror.url)
    mirror.files[second] = b"second"
    pins = resolve.pin(CorpusSettings(sources=["wikipedia:en"], mirror=mirror.url), resolve.Pins())
    assert [file.size for file in pins.dumps["wikipedia:en"].files] == [5, 6]
    for source in ("wikipedia:en", "wikipedia:en@20260201"):
        assert [file.content.path.read_bytes() for file in download(store, source, mirror=mirror.url)] == [
            b"first",
            b"second",
        ]


def test_a_wiki_that_was_renamed_is_found_under_its_old_name(store, mirror):
    mirror.add_dump("20260101", [PART], wiki="be_x_oldwiki")
    assert download(store, "wikipedia:be-tarask", mirror=mirror.url)[0].content.path.read_bytes() == PART


def test_a_refusal_names_the_contact_until_one_is_given(store, mirror, monkeypatch):
    monkeypatch.delenv("BERT_PIPELINE_CONTACT", raising=False)
    mirror.statuses = [403, 403]
    with pytest.raises(UserError, match="BERT_PIPELINE_CONTACT"):
        download(store, "wikipedia:en", mirror=mirror.url)
    monkeypatch.setenv("BERT_PIPELINE_CONTACT", "https://example.org/team")
    with pytest.raises(UserError, match="use another mirror"):
        download(store, "wikipedia:en", mirror=mirror.url)
    assert "(https://example.org/team)" in mirror.requests[-1][1]["User-Agent"]


def test_checksums_can_come_from_the_list_beside_the_dump(store, mirror):
    mirror.add_dump("20260101", [PART])
    status = json.loads(mirror.files["/enwiki/20260101/dumpstatus.json"])
    ((name, details),) = status["jobs"]["articlesdump"]["files"].items()
    mirror.files["/enwiki/20260101/enwiki-20260101-sha1sums.txt"] = f"{details.pop('sha1')}  {name}\n".encode()
    mirror.files["/enwiki/20260101/dumpstatus.json"] = json.dumps(status).encode()
    assert download(store, "wikipedia:en", mirror=mirror.url)[0].content.path.read_bytes() == PART


def test_parts_come_in_order_over_three_connections_and_only_once(store, mirror):
    parts = [f"part {number}".encode() for number in range(11)]
    mirror.add_dump("20260101", parts)
    mirror.delay = 0.3
    assert [file.content.path.read_bytes() for file in download(store, "wikipedia:en", mirror=mirror.url)] == parts
    assert mirror.most_connections == 3
    download(store, "wikipedia:en", mirror=mirror.url)
    assert len(ranges(mirror)) == 11


def test_a_cut_download_resumes_by_range_even_in_a_later_run(store, mirror):
    mirror.add_dump("20260101", [PART])
    mirror.cut_at = [1000, 2000, 2000]
    with pytest.raises(TransientError, match=r"was cut.*2,000 bytes fetched so far are kept"):
        download(store, "wikipedia:en", mirror=mirror.url)
    assert download(store, "wikipedia:en", mirror=mirror.url)[0].content.path.read_bytes() == PART
    assert ranges(mirror) == [None, "bytes=1000-", "bytes=2000-", "bytes=2000-"]


def test_a_server_that_ignores_ranges_still_gives_the_right_file(store, mirror):
    mirror.add_dump("20260101", [PART])
    mirror.cut_at, mirror.ignores_ranges = [1000], True
    assert download(store, "wikipedia:en", mirror=mirror.url)[0].content.path.read_bytes() == PART


def test_a_wrong_checksum_is_refused_and_nothing_of_the_file_is_kept(store, mirror):
    mirror.add_dump("20260101", [PART], sha1="0" * 40)
    with pytest.raises(UserError, match="fails its sha1 checksum"):
        download(store, "wikipedia:en", mirror=mirror.url)
    assert not list(store.root.rglob("data"))


@pytest.mark.parametrize(
    ("status", "error"), [(404, UserError), (403, UserError), (429, TransientError), (503, TransientError)]
)
def test_only_passing_answers_are_worth_a_retry(store, mirror, status, error):
    mirror.statuses = [status]
    with pytest.raises(error, match=str(status)):
        download(store, f"{mirror.url}/text.txt")


def test_a_web_page_is_no_corpus(store, mirror):
    mirror.files["/text.txt"] = b"<html>Please sign in</html>"
    with pytest.raises(UserError, match="is a web page"):
        download(store, f"{mirror.url}/text.txt")


def test_a_changed_url_is_fetched_again(store, mirror):
    for content in (b"first", b"other"):
        mirror.files["/text.txt"] = content
        assert download(store, f"{mirror.url}/text.txt")[0].content.path.read_bytes() == content


@pytest.mark.parametrize("compress", [bz2.compress, gzip.compress])
def test_a_cap_on_documents_caps_what_is_fetched(store, mirror, compress):
    draw = random.Random(0)
    large = compress(texts.dump([f"Text {draw.randbytes(2000).hex()}" for _ in range(1200)]))
    mirror.add_dump("20260101", [PART, large, PART + b"never fetched"])
    files = download(store, "wikipedia:en", mirror=mirror.url, max_documents=250)
    assert [len(list(file.documents(Drops()))) for file in files] == [200, 50]
    assert mirror.sent_bytes < len(large) / 2


def test_the_start_that_an_earlier_version_of_the_readers_fetched_is_not_reused(store, mirror, monkeypatch):
    mirror.files["/text.txt"] = "\n".join(texts.documents(50)).encode()
    (before,) = download(store, f"{mirror.url}/text.txt", max_documents=10)
    monkeypatch.setattr("corpus.download.VERSION", 1000)
    (after,) = download(store, f"{mirror.url}/text.txt", max_documents=10)
    assert (before.digest, before.key == after.key) == (after.digest, False)


@functools.cache
def large_parquet(rows_in_a_group):
    """Every third row has no text."""
    draw, sink = random.Random(0), pa.BufferOutputStream()
    rows = [f"Text {number} {draw.randbytes(500).hex()}" if number % 3 else "" for number in range(30_000)]
    pq.write_table(pa.table({"text": rows}), sink, row_group_size=rows_in_a_group)
    return sink.getvalue().to_pybytes(), list(filter(None, rows))


@pytest.mark.parametrize(("rows_in_a_group", "cap"), [(1000, 10), (1000, 900), (30_000, 10)])
def test_a_cap_fetches_only_the_first_rows_of_parquet(store, mirror, rows_in_a_group, cap):
    mirror.files["/text.parquet"], documents = large_parquet(rows_in_a_group)
    (file,) = download(store, f"{mirror.url}/text.parquet", max_documents=cap)
    assert [each.text for each in file.documents(Drops())] == documents[:cap]
    assert max(mirror.sent_bytes, file.size) < len(mirror.files["/text.parquet"]) / 4


@pytest.mark.parametrize(("cap", "ignores_ranges"), [(10, True), (25_000, False), (40_000, False)])
def test_capped_parquet_is_fetched_whole_where_ranges_cannot_help(store, mirror, cap, ignores_ranges):
    mirror.files["/text.parquet"], documents = large_parquet(1000)
    mirror.ignores_ranges = ignores_ranges
    (file,) = download(store, f"{mirror.url}/text.parquet", max_documents=cap)
    assert [each.text for each in file.documents(Drops())] == documents[:cap]
    assert file.content.path.read_bytes() == mirror.files["/text.parquet"]


def test_a_cap_takes_the_first_rows_of_parquet_on_s3(store, s3, bucket):
    content, documents = large_parquet(1000)
    s3.put_object(Bucket=bucket, Key="text.parquet", Body=content)
    (file,) = download(store, f"s3://{bucket}/text.parquet", max_documents=10)
    assert [each.text for each in file.documents(Drops())] == documents[:10]
    assert file.size < len(content) / 20


def test_s3_takes_an_object_a_prefix_or_a_glob(store, s3, bucket):
    for key in ("text/a.txt", "text/deep/b.md", "text/.DS_Store", "text2/c.txt"):
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())

    def contents(path):
        return [file.content.path.read_text() for file in download(store, f"s3://{bucket}/{path}")]

    assert contents("text") == contents("text/") == ["text/a.txt", "text/deep/b.md"]
    assert contents("text/a.txt") == ["text/a.txt"]
    assert contents("*/*.txt") == ["text/a.txt", "text2/c.txt"]
    with pytest.raises(UserError, match="no file at"):
        contents("absent")
    with pytest.raises(UserError, match="no-such-bucket"):
        download(store, "s3://no-such-bucket/text")


def test_local_files_folders_and_globs_are_read_in_place(store, tmp_path):
    folder = tmp_path / "my [text]"
    files = [texts.write_corpus(folder / name, [name]) for name in ("a.jsonl", "deep/b.jsonl")]
    (folder / ".DS_Store").write_bytes(b"\0")
    (folder / "SHA256SUMS").write_text("0  a.jsonl")
    (folder / "deep/loop").symlink_to(folder)
    assert [file.content.path for file in download(store, str(folder), str(files[0]))] == files
    assert [file.content.path for file in download(store, f"{tmp_path}/my*/*.jsonl")] == files[:1]
    assert [file.content.path for file in download(store, f"{tmp_path}/my*/*")] == files
