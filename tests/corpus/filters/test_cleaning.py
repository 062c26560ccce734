import io
import json
import zipfile
from itertools import islice

import pytest

from bert_core.errors import UserError
from bert_core.files import file_digest
from bert_core.results.data import DropCounts
from bert_core.settings import CorpusSettings
from bert_core.settings.options import resolve_settings
from bert_core.workspace import Workspace
from corpus.filters import language
from corpus.filters.drops import BOILERPLATE, BOILERPLATE_LINES, OTHER_LANGUAGE, SYMBOLS, Drops
from corpus.readers import read_documents, read_records
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from corpus.sources.files import CorpusFile
from tests.support.commands import run
from tests.support.web_pages import PAGES

ENGLISH, SWAHILI, THAI = PAGES["en"], PAGES["sw"], PAGES["th"]
MENU = "\n".join(ENGLISH.above)


def json_lines(*records):
    return "".join(json.dumps({"text": each} if isinstance(each, str) else each) + "\n" for each in records).encode()


def opened(data, **settings):
    return TextFile(io.BytesIO(data), "file", ReadOptions.of(CorpusSettings(**settings), "file"))


def read(data, **settings):
    file = opened(data, **settings)
    return [document.text for document in read_documents(file)], file.drops


def articles(*codes):
    return [PAGES[code].article for code in codes]


def wet(*texts):
    header = "WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: http://example.org/{}\r\nContent-Length: {}\r\n\r\n"
    bodies = enumerate(map(str.encode, texts))
    return b"".join(header.format(number, len(body)).encode() + body + b"\r\n\r\n" for number, body in bodies)


def zipped(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def test_a_crawl_is_filtered_unless_that_is_switched_off():
    crawl = wet(*(texts := [*[SWAHILI.text] * 6, MENU, ENGLISH.text]))
    assert read(crawl)[0] == [SWAHILI.article] * 6
    assert read(crawl, language="en-GB")[0] == [ENGLISH.article]
    assert read(crawl, filter_language=False)[0] == articles(*["sw"] * 6, "en")
    assert read(crawl, filter_language=False, filter_junk=False)[0] == texts


def test_a_lone_page_is_kept_unless_another_language_is_wanted():
    page = f"<!doctype html><html><body><article><p>{SWAHILI.article}</p></article></body></html>".encode()
    assert [len(read(page, language=code)[0]) for code in (None, "sw", "en")] == [1, 1, 0]


def test_an_unknown_language_leaves_a_crawl_whole_with_a_notice():
    kept, drops = read(wet(*articles(*PAGES)), language="wo")
    assert kept == articles(*PAGES)
    assert drops.warnings() == [
        "file was not filtered by language, since the language identifier does not know 'wo', "
        "which corpus.language names."
    ]


def test_an_archives_members_are_filtered_as_files_and_only_once():
    archive = zipped(crawl=wet(*[SWAHILI.text] * 9), records=json_lines(THAI.text))
    assert read(archive)[0] == [*articles(*["sw"] * 9), THAI.text]
    assert read(archive, filter_junk=True, filter_language=True)[0] == articles(*["sw"] * 9, "th")


def test_other_formats_are_filtered_only_on_request():
    texts = [SWAHILI.text, MENU, ENGLISH.article]
    assert read(json_lines(*texts), language="sw") == (texts, Drops())
    assert read(json_lines(*texts), language="sw", filter_junk=True)[0] == articles("sw", "en")
    kept, drops = read(json_lines(*texts), language="sw", filter_junk=True, filter_language=True)
    assert kept == [SWAHILI.article]
    assert drops.counts == {BOILERPLATE_LINES: len(SWAHILI.above + SWAHILI.below), BOILERPLATE: 1, OTHER_LANGUAGE: 1}
    assert drops.examples[BOILERPLATE] == [" ".join(ENGLISH.above)]


@pytest.mark.parametrize("code", PAGES)
def test_the_wanted_language_is_kept_and_no_other(code):
    assert read(json_lines(*articles(*PAGES)), language=code, filter_language=True)[0] == articles(code)


def test_several_languages_can_be_wanted():
    assert read(json_lines(*articles(*PAGES)), language=["th", "ru"], filter_language=True)[0] == articles("ru", "th")


@pytest.mark.parametrize(
    ("tag", "code"),
    {
        **{"pt-BR": "pt", "PT_br": "pt", "deu": "de", "swh": "sw", "eng_Latn": "en", "nb": "no", "tl": "fil"},
        **{"zh-yue": "zh", "zh-Hant-TW": "zh", "cmn": "zh", "sr-Latn": "hr", "ms": "id", "iw": "he", "gcf": "fr"},
        **dict.fromkeys(["english", "wo", "hi-Latn", "az-Cyrl", "zxx", "und", "x-mine", "", "日本語"]),
    }.items(),
)
def test_a_tag_is_understood_or_counts_as_unknown(tag, code):
    assert language.known_language(tag) == code


def test_a_text_that_may_be_in_the_wanted_language_is_kept():
    texts = ["OK", "Hotel Marina", "12:30 - 14:45 / 0049 30 1234567", "Le pont est fermé."]
    assert read(json_lines(*texts), language="fr", filter_language=True)[0] == texts


def test_an_unknown_language_is_refused_if_the_filter_was_asked_for():
    with pytest.raises(UserError, match=r"file: .* does not know 'wo', .* corpus\.filter_language=false"):
        read(json_lines(ENGLISH.article), language=["en", "wo"], filter_language=True)


def test_with_no_language_given_a_file_keeps_its_main_ones_and_says_so():
    texts = articles("en", *["sw"] * 6, *["th"] * 3)
    kept, drops = read(json_lines(*texts * 25), filter_language=True)
    assert kept == texts[1:] * 25
    assert drops.warnings() == [
        "file was filtered to its main languages (sw, th); corpus.language names those to keep."
    ]


@pytest.mark.parametrize(("codes", "notices"), [(["th"], 0), (["sw"] * 9, 0), (["en", "ru"], 0), (list(PAGES), 1)])
def test_a_file_with_no_minor_language_is_kept_whole(codes, notices):
    kept, drops = read(json_lines(*articles(*codes)), filter_language=True)
    assert (kept, len(drops.warnings())) == (articles(*codes), notices)


def test_a_cap_counts_kept_documents_and_no_drop_beyond_them():
    file = opened(json_lines(*[MENU, THAI.article] * 20), filter_junk=True, filter_language=True)
    assert [document.text for document in islice(read_documents(file), 3)] == [THAI.article] * 3
    assert file.drops.counts == {BOILERPLATE: 3}


def test_a_title_is_kept_and_a_pair_loses_no_line():
    options = ReadOptions(finds_queries=True, filter_junk=True, filter_language=True, languages=("sw",))
    for name, text in (("title", SWAHILI.article), ("query", SWAHILI.text)):
        data = json_lines({name: "Is the bridge standing?", "text": SWAHILI.text})
        (document,) = read_documents(TextFile(io.BytesIO(data), "file", options))
        assert (document.title, document.text) == ("Is the bridge standing?", text)


def test_rows_to_label_or_to_answer_are_never_filtered():
    texts, settings = [MENU, ENGLISH.text, "+++"], {"language": "sw", "filter_junk": True, "filter_language": True}
    assert [record["text"] for _, record in read_records(opened(json_lines(*texts), **settings))] == texts
    (file := opened(json_lines(*texts), **settings)).keeps_every_row = True
    assert [document.text for document in read_documents(file)] == texts


def test_keys_hold_only_what_decides_the_text(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(json_lines(ENGLISH.article))

    def added(**settings):
        file = CorpusFile.local(path, file_digest(path), options=ReadOptions.of(CorpusSettings(**settings), ""))
        file = file.without_unused_languages(Workspace(tmp_path / "home").store)
        assert CorpusFile.model_validate_json(file.model_dump_json()) == file
        return dict(file.options.model_dump().items() - ReadOptions().model_dump().items())

    assert not {"filter_junk", "filter_language", "languages"} & ReadOptions().model_dump().keys()
    assert added(language="de") == {}
    assert added(language="de", filter_language=False) == {"filter_language": False}
    assert added(language="en,de", filter_language=True) == {"filter_language": True, "languages": ("de", "en")}
    for data in (wet(ENGLISH.text), zipped(crawl=wet(ENGLISH.text))):
        path.write_bytes(data)
        assert (added(), added(language="de")) == ({}, {"languages": ("de",)})


@pytest.mark.parametrize(
    ("given", "keyed", "for_sentences"),
    [
        ("no", "no", "no"),
        ("[no]", "no", "no"),
        ("[de-AT, en]", ["de-AT", "en"], "de"),
        ("sr-Latn-RS,en", ["sr-Latn-RS", "en"], "sr"),
        ("zh-yue", "zh-yue", "zh-yue"),
        ("[]", None, "en"),
    ],
)
def test_one_language_keeps_its_form_in_keys_and_the_first_splits_sentences(given, keyed, for_sentences):
    corpus = resolve_settings("demo", [f"corpus.language={given}"]).corpus
    assert (corpus.keyed().get("language"), corpus.sentence_language) == (keyed, for_sentences)


def test_a_filter_that_takes_a_large_share_is_named_with_its_setting():
    drops = Drops(counts={OTHER_LANGUAGE: 38, SYMBOLS: 2, BOILERPLATE_LINES: 9000})
    (warning,) = drops.warnings(60)
    assert "language filter dropped 38 of 100 documents" in warning
    assert "corpus.filter_language=false" in warning
    assert drops.warnings(600) == []


def test_a_total_keeps_the_first_examples_and_files_and_leaves_its_parts_alone():
    def part(name):
        return DropCounts(counts={SYMBOLS: 2}, examples={SYMBOLS: [name, name]}, guesses={"guessed": name})

    total = Drops.total(parts := list(map(part, "abc")))
    assert (total.counts, total.examples) == ({SYMBOLS: 6}, {SYMBOLS: list("aab")})
    assert Drops.total([total, part("d")]).warnings() == ["a and 3 more were guessed."]
    assert parts == list(map(part, "abc"))


def test_extract_prints_every_drop_whole_with_its_id_and_reason(tmp_path):
    foreign = [{"id": number, "text": ENGLISH.article} for number in range(5)]
    (file := tmp_path / "a.jsonl").write_bytes(json_lines(THAI.text, MENU, "", *foreign))
    settings = ["--set=corpus.filter_junk=true", "--set=corpus.filter_language=true", "--set=corpus.language=th"]
    kept, dropped = (
        run("extract", file, "--home", tmp_path / "home", *settings, *more) for more in ([], ["--dropped"])
    )
    assert json.loads(kept.stdout) == {"id": "a.jsonl:1", "text": THAI.article}
    assert [tuple(json.loads(line).values()) for line in dropped.stdout.splitlines()] == [
        ("a.jsonl:1", BOILERPLATE_LINES, "\n".join(THAI.above + THAI.below)),
        ("a.jsonl:2", BOILERPLATE, MENU),
        ("a.jsonl:3", "documents: no text", ""),
        *((str(number), OTHER_LANGUAGE, ENGLISH.article) for number in range(5)),
    ]
    assert kept.stderr == dropped.stderr
    assert "The language filter dropped 5 of 7 documents" in kept.stderr


def test_extract_prints_the_drops_of_a_corpus_that_has_nothing_left(tmp_path):
    (file := tmp_path / "a.jsonl").write_bytes(json_lines(MENU))
    dropped = run("extract", file, "--home", tmp_path / "home", "--set=corpus.filter_junk=true", "--dropped")
    assert (dropped.status, json.loads(dropped.stdout)["text"]) == (0, MENU)
