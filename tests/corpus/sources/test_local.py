import os
from pathlib import Path

import pytest

from bert_core.errors import UserError
from bert_core.events import listening
from bert_core.workspace import HOME_VARIABLE, Workspace
from corpus.download import Downloader
from corpus.preprocess import preprocess
from corpus.sources import resolve
from corpus.sources.local import list_files
from tests.support import texts
from tests.support.prepared import preprocess_job, tiny_settings

CARD = "---\nlanguage:\n- en\nlicense: mit\n---\n# A data set\n"
SAVED = ["data-00000-of-00001.arrow", "state.json", "dataset_info.json", "cache-0123456789abcdef_00000_of_00002.arrow"]


def make(folder, *names, content="Some text."):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def listed(folder, pattern=""):
    return [str(file.relative_to(folder)) for file in list_files(f"{folder}/{pattern}")]


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*", "**/*.txt", "**/**/*.txt"])
def test_each_file_is_listed_once_whatever_links_there_are(tmp_path, pattern):
    make(tmp_path, "corpus/b.txt", "corpus/sub/c.txt", "elsewhere/d.txt")
    links = {"a.txt": "b.txt", "self.txt": "self.txt", "x": "y", "y": "x", "dot": ".", "again": ".", "sub/up": ".."}
    for name, target in (links | {"out": "../elsewhere", "out2": "../elsewhere", "out/back": "../corpus"}).items():
        (tmp_path / "corpus" / name).symlink_to(target)
    assert sorted(file.name for file in list_files(f"{tmp_path}/corpus/{pattern}")) == ["b.txt", "c.txt", "d.txt"]


def test_a_glob_matches_level_by_level(tmp_path):
    make(tmp_path, "a.txt", "a.md", "x/a.txt", "x/y/a.txt", "x/.hidden/a.txt", "z/b.txt", "[1].txt")
    assert listed(tmp_path, "*/a.txt") == ["x/a.txt"]
    assert listed(tmp_path, "x/**/a.*") == ["x/a.txt", "x/y/a.txt"]
    assert listed(tmp_path, "[yz]") == ["z/b.txt"]
    assert listed(tmp_path, "[1].txt") == ["[1].txt"]
    with pytest.raises(UserError, match="no file or folder"):
        listed(tmp_path, "*/missing/**")


def test_every_file_that_cannot_be_opened_is_named(tmp_path):
    (tmp_path / "broken").symlink_to("missing")
    (tmp_path / "self").symlink_to("self")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match=r"(?s)2 problems.*broken cannot be read.*pipe cannot be read"):
        listed(tmp_path)
    with pytest.raises(UserError, match="self cannot be read"):
        listed(tmp_path, "self")


@pytest.mark.parametrize("pattern", ["", "*", "**/*.*"])
@pytest.mark.parametrize("home", ["home", "."])
@pytest.mark.parametrize("is_in_use", [True, False])
def test_a_workspace_in_the_corpus_is_never_read(tmp_path, monkeypatch, pattern, home, is_in_use):
    make(tmp_path, "a.txt", "news/logs/b.txt")
    make(tmp_path / home, "prefect/prefect.db", "logs/1.log", "store/digests.json", "runs/a/run.json", "models/a.txt")
    if is_in_use:
        monkeypatch.setenv(HOME_VARIABLE, str(tmp_path / home))
    else:
        with Workspace(tmp_path / home).in_use():
            pass
    assert listed(tmp_path, pattern) == ["a.txt", "news/logs/b.txt"]


def test_a_file_whose_name_is_not_utf8_is_read_and_can_be_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv(HOME_VARIABLE, str(tmp_path / "corpus/home"))
    store, corpus = Workspace.current().store, tiny_settings(f"corpus.sources={tmp_path / 'corpus'}").corpus
    for seed, name in enumerate([b"caf\xe9.jsonl", b"caf\xe8.jsonl"]):
        texts.write_corpus(tmp_path / "corpus" / os.fsdecode(name), texts.documents(60, seed))
    sources = resolve.resolve(corpus, resolve.Pins(), store)
    assert sources == resolve.resolve(corpus, resolve.Pins(), store)
    files = Downloader(store, corpus, sources).fetch_all()
    assert [Path(file.name).name for file in files] == [r"caf\xe8.jsonl", r"caf\xe9.jsonl"]
    job = preprocess_job(tmp_path / "job", [file.content.path for file in files], tiny_settings())
    preprocess(type(job).model_validate_json(job.model_dump_json()))
    assert len(list((tmp_path / "job").rglob("text/*/part-*.arrow"))) == 2


@pytest.mark.parametrize("pattern", ["", "*", "**/*.arrow"])
def test_a_saved_data_set_gives_only_its_training_data(tmp_path, pattern):
    make(
        tmp_path,
        "dataset_dict.json",
        *(f"{split}/{name}" for split in ("train", "test", "validation") for name in SAVED),
    )
    notices = []
    with listening(notices.append):
        assert listed(tmp_path, pattern) == [f"train/{SAVED[0]}"]
    assert notices[0].warning and "evaluation splits: 2, such as" in notices[0].text
    assert listed(tmp_path, "test") == [f"test/{SAVED[0]}"]


def test_a_cloned_data_set_gives_only_its_training_data_unless_another_split_is_named(tmp_path):
    make(tmp_path, "README.md", content=CARD)
    make(tmp_path, "LICENSE", "loader.py", "data/train-0.parquet", "data/test-0.parquet", "extra/dev.csv")
    assert listed(tmp_path) == listed(tmp_path, "data") == ["data/train-0.parquet"]
    assert listed(tmp_path, "data/test-*") == listed(tmp_path, "data/test-0.parquet") == ["data/test-0.parquet"]
    with pytest.raises(UserError, match=r"only evaluation splits, such as .*dev\.csv"):
        listed(tmp_path, "extra")


def test_only_a_data_sets_own_card_and_licence_are_passed_over(tmp_path):
    names = ["license_agreement_1.txt", "licensed_news/a.txt", "readme/a.txt", "readme_first_novel.txt"]
    make(tmp_path, "README.md", content=CARD)
    make(tmp_path, "LICENSE.txt", *names)
    assert listed(tmp_path) == names


def test_an_ordinary_folder_keeps_files_with_such_names(tmp_path):
    names = ["README.md", "blood test.txt", "dev/a.txt", "old_files/a.txt", "state.json"]
    make(tmp_path, *names, content="---\ntitle: Notes\n---\nlicense: none\n")
    assert listed(tmp_path) == names


@pytest.mark.parametrize("parts", ["My page_files", "My page-Dateien"])
def test_the_folder_that_a_browser_saves_beside_a_page_is_no_corpus(tmp_path, parts):
    make(tmp_path, "My page.HTML", f"{parts}/app.js", f"{parts}/advert.html")
    assert listed(tmp_path) == listed(tmp_path, "**/*.[hH]*") == ["My page.HTML"]
