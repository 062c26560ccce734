import gzip
import json
import tarfile
import zipfile
from functools import partial

import pyarrow as pa
import pytest

from bert_core.errors import UserError
from bert_core.settings import CorpusSettings
from corpus.download import Downloader
from corpus.filters.drops import CUT_OFF, Drops
from corpus.readers import document_id
from corpus.readers.archives import members
from corpus.readers.archives.reading import NOT_TEXT
from corpus.readers.files import compression
from corpus.readers.html import OUTSIDE_MAIN_TEXT
from corpus.sources import resolve
from tests.support import texts
from tests.support.documents import arrow, crawl, image, page, pdf, read, tarred, wet, word, zipped

TEXTS = texts.documents(400)
MEMBERS = {
    ".git/config": b"[core]",
    "__MACOSX/._a.txt": b"\0\5\x16\7",
    "a/letter.txt": "Dear all\n\nThe café is open.\n".encode(),
    "a/note.MD": b"# A *note*\n",
    "a-b.csv": b"text\nIt costs 1,000.\nOr 2,000.\n",
    "crawl.warc.gz": b"".join(map(gzip.compress, crawl(TEXTS[:3]))),
    "inner.zip": zipped({"a.jsonl.gz": gzip.compress(json.dumps({"text": TEXTS[3]}).encode())}),
    "junk.html": page("buy now " * 200).encode(),
    "report.docx": word(TEXTS[4]),
    "report.pdf": pdf(TEXTS[5]),
    "saved/dataset_dict.json": b"{}",
    "saved/test/data-00000-of-00001.arrow": arrow({"text": TEXTS[6:8]}),
    "saved/train/data-00000-of-00001.arrow": arrow({"text": TEXTS[8:10]}),
    "saved/train/state.json": b'{"_data_files": []}',
}
PACKERS = {
    "zip": lambda files: zipped(dict(reversed(files.items()))),
    "stored zip": partial(zipped, method=zipfile.ZIP_STORED),
    "zip with bzip2": partial(zipped, method=zipfile.ZIP_BZIP2),
    "zip with lzma": partial(zipped, method=zipfile.ZIP_LZMA),
    "zip from Windows": lambda files: zipped({name.replace("/", "\\"): data for name, data in files.items()}),
    "tar": lambda files: tarred({f"./{name}": data for name, data in files.items()}),
    "tar.gz": partial(tarred, compression="gz", tar_format=tarfile.GNU_FORMAT),
    "tar.xz": partial(tarred, compression="xz"),
    "tar.zst": lambda files: pa.compress(tarred(files), "zstd", asbytes=True),
    "joined tars": lambda files: b"".join(tarred({name: data}) for name, data in files.items()),
}


def extracted(store, source, **settings):
    corpus = CorpusSettings(sources=[str(source)], **settings)
    files = Downloader(store, corpus, resolve.resolve(corpus, resolve.pin(corpus, resolve.Pins()), store)).fetch_all()
    return [(document_id(each, file.name), each.text) for file in files for each in file.documents(Drops())]


@pytest.mark.parametrize("packer", PACKERS)
def test_an_archive_gives_the_documents_of_its_folder(tmp_path, store, packer):
    for name, data in MEMBERS.items():
        (tmp_path / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "folder" / name).write_bytes(data)
    (archive := tmp_path / "archive").write_bytes(PACKERS[packer](MEMBERS))
    expected = extracted(store, tmp_path / "folder")
    assert (len(expected), expected[0]) == (12, ("letter.txt:1", "Dear all\nThe café is open."))
    assert extracted(store, archive) == expected


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_a_lone_text_is_cut_as_it_would_be_outside(pack):
    assert read(pack({".hidden": b"", "a.txt": b"One.\n\nTwo.\n"}), "a.md.zip", among_many=True) == ["One.", "Two."]


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_the_pictures_and_scripts_of_a_site_are_counted(pack):
    site = {
        "index.html": page(TEXTS[0]).encode(),
        "logo": image(),
        "a.css": b"p {}",
        "a.js": b"f()",
        "robots.txt": b"A",
    }
    assert read(pack(site), drops=(drops := Drops())) == TEXTS[:1]
    assert drops.counts == {NOT_TEXT: 4, OUTSIDE_MAIN_TEXT: 1}


def test_nothing_is_written_or_followed_by_a_members_path(tmp_path, monkeypatch):
    (secret := tmp_path / "secret").write_text("Secret.")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(secret)
    outside = {"../above.txt": b"Above.", f"{tmp_path}/absolute.txt": b"Absolute."}
    assert (
        read(tarred(outside | {link: b""}), drops=(drops := Drops()))
        == read(zipped(outside))
        == ["Above.", "Absolute."]
    )
    assert drops.counts == {members.LINK: 1}
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["here", "secret"]


def nested(depth):
    return tarred({"inner": zipped({"inner": nested(depth - 2)})}) if depth > 1 else b"Text."


def encrypted(data):
    flags = data.index(b"PK\1\2") + 8
    return data[:flags] + b"\1" + data[flags + 1 :]


TWO = tarred({"a.txt": b"One.", "b.txt": b"Two."})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (zipped({"in/a.jsonl": b'{"text": "a"}\n{"text": \n'}), "pack/in/a.jsonl, line 2: this is not one JSON"),
        (tarred({"in.zip": zipped({"a\x1b.rtf": rb"{\rtf1}"})}), "pack/in.zip/a\ufffd.rtf: this is RTF"),
        (encrypted(zipped({"a.txt": b"One."})), "pack/a.txt: it is encrypted"),
        (zipped({"a.txt": b"One."}, zipfile.ZIP_STORED).replace(b"One", b"Two"), "pack/a.txt: .* is damaged"),
        (TWO.replace(b"b.txt", b"c.txt"), "pack: the tar archive is damaged"),
        (TWO[:1024], "pack: the tar archive is cut off"),
        (nested(4), "pack/inner/inner/inner: archives are nested over 3 deep"),
        (tarred(dict.fromkeys("abcdef", b"")), "pack: an archive may have 5 members at most"),
        (zipped(dict.fromkeys("ab", zipped(dict.fromkeys("cd", b"")))), "pack: an archive may have 5 members"),
        (zipped({"a": b"a\n" * 10**6}), "pack: it expands over 200 times"),
        (zipped(dict.fromkeys("abcde", gzip.compress(b"a" * 300_000))), "pack: it expands over 200 times"),
        (tarred({"a": bytes(4 << 20)})[:9999], "pack: an archive may unpack to"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_or_member_is_named_with_its_cause(monkeypatch, data, message):
    monkeypatch.setattr(compression, "EXPANSION_FREE_BYTES", 1 << 20)
    for limit, value in {"MAX_MEMBERS": 5, "MAX_BYTES": 3 << 20}.items():
        monkeypatch.setattr(members, limit, value)
    with pytest.raises(UserError, match=f"^{message}"):
        read(data, "pack")


def test_archives_may_be_nested_up_to_the_limit():
    assert read(zipped({"inner": nested(2)})) == ["Text."]


def test_what_is_whole_in_a_cut_tar_is_kept_on_request():
    data = tarred({"a.wet": b"".join(wet(TEXTS[:2])), "b.wet": b"".join(wet(TEXTS[2:])), "c.pdf": pdf(TEXTS[0])})
    kept = read(data[: len(data) // 2], drops=(drops := Drops()), keep_truncated=True)
    assert (kept, len(kept) > 100, CUT_OFF in drops.counts) == (TEXTS[: len(kept)], True, True)
    assert read(data[: data.index(b"%%EOF")], keep_truncated=True) == TEXTS


MANY = texts.documents(8000)


@pytest.mark.parametrize(
    ("write", "is_streamed"),
    [
        (lambda: b"".join(wet(MANY)), True),
        (lambda: arrow({"text": MANY}), True),
        (lambda: tarred({f"{number:04}.txt": text.encode() for number, text in enumerate(MANY[:3000])}), True),
        (lambda: tarred({"a.wet": b"".join(wet(MANY))}), True),
        (lambda: arrow({"text": MANY}, pa.ipc.new_file), False),
        (lambda: zipped({"a.wet": b"".join(wet(MANY))}, zipfile.ZIP_STORED), False),
    ],
)
def test_max_documents_fetches_only_the_start_of_a_format_that_streams(store, mirror, write, is_streamed):
    mirror.files["/corpus"] = data = write()
    found = extracted(store, f"{mirror.url}/corpus", max_documents=20, filter_junk=False, filter_language=False)
    assert [text for _, text in found] == MANY[:20]
    (fetched,) = store.root.glob("file/*/data")
    assert (fetched.stat().st_size < len(data) / 2) == is_streamed
