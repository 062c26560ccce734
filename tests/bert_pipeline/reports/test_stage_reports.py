import html
from pathlib import Path

from markdown_it import MarkdownIt

from bert_core.results.data import DownloadCounts, ImportCounts, TextCounts
from bert_core.results.training import FinetuneMetrics
from bert_pipeline.reports import stage_reports
from bert_pipeline.results import StageSummary, SweepResult, SweepRow
from tasks.runtime import artifacts
from tests.support.results import pretraining, rte_scores, run_result, text_counts

NAME = "![x](http://example.org/x) <img src=x> *a* | `b` www.example.org &amp;"


def rendered(markdown):
    return MarkdownIt("commonmark").enable("table").render(markdown)


def test_a_file_name_stays_text():
    file = {"name": NAME, "size": 1, "digest": "0", "max_documents": None, "key": None}
    page = rendered(stage_reports.download(DownloadCounts(files=[file])))
    assert f"<td>{html.escape(NAME)}</td>" in page
    assert page.count("<td>") == 4


def test_excerpts_are_in_the_local_report_and_in_no_artifact(monkeypatch):
    data = TextCounts(**text_counts("secret\n\n## Train"))
    trained = pretraining(filled_in=[{"before": "secret", "word": "secret", "after": "secret", "guesses": ["secret"]}])
    sent = []
    monkeypatch.setattr(artifacts, "create_markdown_artifact", lambda markdown, *_, **__: sent.append(markdown))
    reports = {"preprocess": stage_reports.preprocess(data, 128), "train": stage_reports.train(trained, Path())}
    for stage, markdown in reports.items():
        artifacts.publish_markdown(stage, markdown)
        assert ("secret" in markdown, "secret" in sent[-1], "| 31 |" in sent[-1]) == (True, False, True)


def test_every_row_of_imported_shards_is_accounted_for():
    counts = {"rows": 100, "train_samples": 70, "heldout_samples": 10, "heldout_copies": 4, "dev_rows": 3}
    others = {"pairs": 0, "heldout_files": 1, "longest": 9, "stored_masks": True}
    markdown = stage_reports.preprocess(ImportCounts(**text_counts("") | counts | others), 128)
    assert "| Rows of test files that are not needed | 13 |" in markdown


def test_fine_tuning_is_shown_epoch_by_epoch():
    curve = [{"step": 5, "epoch": 0, "train_loss": 0.25, "accuracy": 0.75}]
    metrics = FinetuneMetrics(**pretraining().model_dump() | {"curve": curve, "tasks": rte_scores(0.75)})
    markdown = stage_reports.train(metrics, Path())
    assert "| 0 | 5 | 0.250 | 0.750 |" in markdown
    assert "| this model | 0.750 |" in markdown


def test_the_verdict_names_the_backups_copy_of_the_report_if_there_is_one():
    page = rendered(stage_reports.verdict(run_result(verdict=NAME)))
    for text in (html.escape(NAME), "/runs/demo/report.html", "s3://bucket/backup/demo/report.html"):
        assert text in page
    assert "backup" not in stage_reports.verdict(run_result(stages={"backup": StageSummary(skipped=True)}))


def test_a_sweeps_settings_and_errors_stay_text():
    rows = [SweepRow(settings={NAME: NAME}, error=f"{NAME}\n"), SweepRow(settings={NAME: 2}, result=run_result())]
    page = rendered(stage_reports.sweep(SweepResult.ranked(rows)))
    assert "ranked by held-out loss" in page
    assert (page.count(html.escape(NAME)), page.count("<td>")) == (3, 10)
