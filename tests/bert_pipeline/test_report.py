import html

from markdown_it import MarkdownIt

from bert_pipeline.reports import markdown as report
from tasks import artifacts


def test_a_file_name_stays_text():
    name = "![x](http://example.org/x) <img src=x> *a* | `b` www.example.org &amp;"
    markdown = report.download({"files": [{"name": name, "size": 1, "digest": "0", "max_documents": None}]})
    page = MarkdownIt("commonmark").enable("table").render(markdown)
    assert f"<td>{html.escape(name)}</td>" in page
    assert page.count("<td>") == 4


def test_excerpts_are_in_the_local_report_and_in_no_artifact(monkeypatch):
    counts = ["tokens", "documents", "heldout_documents", "train_samples", "train_tokens", "heldout_samples"]
    data = dict.fromkeys([*counts, "vocabulary_size", "unknown_share", "pieces_per_word"], 1)
    data |= {"formats": {}, "length_histogram": [1]}
    data["drops"] = {"counts": {"documents: a copy": 31}, "examples": {"documents: a copy": ["secret\n\n## Train"]}}
    trained = dict.fromkeys(["heldout_loss", "unigram_loss", "steps", "resumed_from_step", "epochs", "parameters"], 31)
    trained |= {"workers": 1, "device": "cpu", "precision": "fp32", "curve": [{"heldout_loss": 9}]}
    trained["filled_in"] = [{"before": "secret", "word": "secret", "after": "secret", "guesses": ["secret"]}]
    sent = []
    monkeypatch.setattr(artifacts, "create_markdown_artifact", lambda markdown, *_: sent.append(markdown))
    for stage, markdown in (("preprocess", report.preprocess(data, 128)), ("train", report.train(trained, "model"))):
        artifacts.publish_markdown(stage, markdown)
        assert ("secret" in markdown, "secret" in sent[-1], "| 31 |" in sent[-1]) == (True, False, True)
