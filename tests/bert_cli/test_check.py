import json

from tests.support import texts
from tests.support.commands import run


def test_all_problems_come_at_once_from_check_and_from_run(tmp_path, s3):
    model = texts.write_vocabulary(tmp_path / "model").parent
    (model / "config.json").write_text('{"model_type": "bert", "vocab_size": 8}')
    options = ["--home", tmp_path / "home", "--recipe=bert-base", "--corpus=/absent-1", "--corpus=/absent-2"]
    options += ["--mrpc=/absent-3", "--backup=s3://no-such-bucket", "--init-from", model, "--json"]
    checked, started = run("check", *options), run("run", *options)
    causes = ["needs a GPU", "/absent-1", "/absent-2", "bucket does not exist", "more tokens than", "/absent-3"]
    assert [
        cause in problem for cause, problem in zip(causes, json.loads(checked.stdout)["problems"], strict=True)
    ] == [True] * 6
    assert (checked.status, started.status, started.error) == (2, 2, "Error: There are 6 problems.")
    assert all(cause in started.stderr for cause in causes)
    assert not started.started("prefect")


def test_a_run_that_cannot_fit_is_refused_and_check_does_no_work(tmp_path):
    corpus = texts.write_corpus(tmp_path / "corpus.jsonl", texts.documents(50))
    options = ["--home", tmp_path / "home", "--corpus", corpus, "--set=evaluate.tasks=[]", "--json"]
    fitting = run("check", *options, PYTHONPROFILEIMPORTTIME="1")
    assert (fitting.json["problems"], fitting.json["cached"], fitting.json["workers"]["number"]) == ([], [], 1)
    assert not {line.rpartition("|")[2].strip() for line in fitting.stderr.splitlines()} & {"torch", "ray", "prefect"}
    assert not [*tmp_path.glob("home/runs"), *tmp_path.glob("home/store/*/*")]
    disk, memory = json.loads(run("check", *options, "--set=model.hidden_size=64000", "--set=model.layers=999").stdout)[
        "problems"
    ]
    assert ("are free" in disk, "of memory" in memory) == (True, True)


def test_check_and_run_list_every_unreadable_file_before_any_work(tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    texts.write_corpus(corpus / "a.jsonl", texts.documents(50))
    (corpus / "b.rtf").write_text(r"{\rtf1 Text.}")
    (corpus / "c.pdf").write_text("%PDF-1.4")
    options = ["--home", tmp_path / "home", "--corpus", corpus, "--set=evaluate.tasks=[]", "--json"]
    checked, started = run("check", *options), run("run", *options)
    causes = [f"{corpus}/b.rtf: this is RTF", f"{corpus}/c.pdf: the PDF is cut off"]
    assert [problem.partition(". ")[0] for problem in json.loads(checked.stdout)["problems"]] == causes
    assert (checked.status, started.status, started.started("prefect")) == (2, 2, [])
    assert all(cause in started.stderr for cause in causes)
