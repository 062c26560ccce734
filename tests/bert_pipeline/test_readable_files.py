import gzip
import io
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_core import extras
from bert_core.errors import UserError
from bert_core.settings.options import RunOptions
from bert_core.workspace import Workspace
from bert_pipeline.plan import readable_files
from bert_pipeline.plan.local_checks import check_locally
from bert_pipeline.plan.request import Request
from corpus.readers import parsing
from tests.support import texts
from tests.support.documents import crawl, image, page, pdf, tarred, wet, word, zipped

TEXT, RTF = texts.documents(1)[0], rb"{\rtf1 Text.}"


def problems(folder, files, **corpus):
    for name in ("corpus", "home"):
        (folder / name).mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / "corpus" / name).write_bytes(data)
    changes = [f"corpus.{name}={value}" for name, value in corpus.items()]
    settings = RunOptions(corpus=[str(folder / "corpus")], set=changes).settings()
    try:
        check_locally(Request(settings, Workspace(folder / "home")))
    except UserError as error:
        return [str(each).replace(f"{folder}/corpus/", "") for each in error.parts or [error]]
    return []


def test_every_unreadable_file_and_member_is_listed_with_its_cause(tmp_path):
    pq.write_table(pa.table({"text": [TEXT]}), table := io.BytesIO())
    files = {
        "a.txt": TEXT.encode(),
        "b.parquet": table.getvalue()[:-9],
        "c.pdf": b"%PDF-1.4\n%%EOF",
        "d.docx": word(TEXT)[:-99],
        "e.jsonl": b'{"text": "One."}\n' * 9 + b"broken\n",
        "f.txt.gz": gzip.compress(b"A line.\n" * 10**6)[:-9],
        "g.html": b"<div>" * 9999,
        "h.tar": tarred({"1.rtf": RTF, "2.png": image(), "3.zip": zipped({"4.xml": b"<a1><b1>Text.</b1></a1>"})}),
    }
    causes = [
        "b.parquet: the Parquet is damaged",
        "c.pdf: the PDF is damaged",
        "d.docx: the Word document is damaged",
        "e.jsonl, line 10: this is not one JSON",
        "f.txt.gz: the compressed data is cut off",
        "g.html: its elements are nested",
        "h.tar/1.rtf: this is RTF",
        "h.tar/3.zip/4.xml: this is XML",
    ]
    for written in (files, {}):
        found = problems(tmp_path, written)
        assert [problem[: len(cause)] for problem, cause in zip(found, causes, strict=True)] == causes


def test_many_files_with_one_cause_make_one_problem_that_names_them_all(tmp_path):
    names = [f"{number:02}.rtf" for number in range(30)]
    (problem,) = problems(tmp_path, dict.fromkeys(names, RTF))
    assert problem.split("\n    ") == ["30 files have the same fault: this is RTF. Save it as .docx.", *names]


def test_a_missing_extra_is_named_for_each_file_that_needs_it(tmp_path, monkeypatch):
    parsing._require_extra_once.cache_clear()
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    files = {"a.pdf": pdf(TEXT), "b.docx": word(TEXT), "c.html": page(TEXT).encode(), "d.warc": crawl([TEXT])[0]}
    found = problems(tmp_path, files | {"e.wet": wet([TEXT])[0]})
    assert [re.fullmatch(r"(.*): reading .* 'bert-pipeline\[documents\]'.", each)[1] for each in found] == [*files]


def test_a_file_that_has_passed_is_opened_again_only_after_a_change(tmp_path, monkeypatch):
    assert problems(tmp_path, {"a.jsonl": b'{"text": "One."}', "b.txt": b"Two."}) == []
    opened, text_file = [], readable_files.TextFile
    monkeypatch.setattr(readable_files, "TextFile", lambda *given: opened.append(given[1]) or text_file(*given))
    assert (problems(tmp_path, {}), opened) == ([], [])
    assert (len(problems(tmp_path, {"b.txt": RTF})), opened) == (1, [str(tmp_path / "corpus/b.txt")])
    assert "a.jsonl: there is no column" in problems(tmp_path, {}, text_field="body")[0]


@pytest.mark.parametrize(("wanted", "faults"), [(2, 0), (3, 1)])
def test_what_lies_beyond_max_documents_is_not_judged(tmp_path, wanted, faults):
    files = {"a.jsonl": b'{"text": "One."}\n' * 2, "b.rtf": RTF}
    assert len(problems(tmp_path, files, max_documents=wanted)) == faults


def test_a_folder_of_scans_is_an_empty_corpus(tmp_path):
    for files in (dict.fromkeys(["a.pdf", "b.pdf"], image("PDF")), {}):
        assert "The corpus is empty" in problems(tmp_path, files)[0]
    assert problems(tmp_path, {"c.pdf": pdf(TEXT)}) == []
