import pytest

from bert_core.results.data import TextCounts
from bert_core.scores.breakdown import Breakdown
from bert_pipeline.reports.curves import read_scalars
from bert_pipeline.reports.html_report import html_report
from tests.support.browser import browsing, needs_chromium, screenshot
from tests.support.results import HOSTILE, pretraining, rte_scores, text_counts


@pytest.mark.slow
@needs_chromium
@pytest.mark.parametrize("width", [1200, 360])
def test_the_report_stands_alone_fits_the_screen_and_keeps_text_as_text(results, tmp_path, width):
    results.train = pretraining(filled_in=[{"before": HOSTILE, "word": "<b>", "after": "", "guesses": [HOSTILE]}])
    results.tasks, results.baselines = rte_scores(0.6, 0.7), {HOSTILE: rte_scores(0.5)}
    results.inputs[HOSTILE] = results.settings["note"] = HOSTILE
    results.seconds = {"train": 12.0}
    results.data = TextCounts(**text_counts(HOSTILE))
    classes = [
        {"name": name, "rows": 9, "precision": 1, "recall": 1, "f1": 1} for name in (HOSTILE, *"abcdefghijklmnop")
    ]
    confusions = [{"label": each["name"], "answer": None, "count": 1234} for each in classes]
    mistake = {"text": HOSTILE, "label": HOSTILE, "answer": "", "confidence": 0.9}
    results.breakdowns = {"rte": Breakdown(classes=classes, confusions=confusions, mistakes=[mistake])}
    scalars = read_scalars(list(tmp_path.glob("store/train/*/tensorboard/*")))
    (file := tmp_path / "report.html").write_text(html_report(results, scalars, HOSTILE, {"rte": HOSTILE}))
    with browsing(file.as_uri(), width) as page:
        page.goto(file.as_uri())
        for summary in page.locator("summary").all():
            summary.click()
        screenshot(page, f"hostile-report-{width}", full_page=True)
        assert page.inner_text("body").count(HOSTILE) == 15
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        assert (page.locator("script").count(), page.refused) == (0, [])
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("given", "has_shape", "has_vocabulary"),
    [({}, True, True), ({"tokenizer.source": "a/b"}, True, False), ({"model.init_from": "a/b"}, False, False)],
)
def test_the_report_lists_no_setting_that_was_overruled(results, given, has_shape, has_vocabulary):
    results.settings |= {"tokenizer.source": None} | given
    page = html_report(results, {}, "model", {})
    assert ("model.layers" in page, "tokenizer.strip_accents" in page) == (has_shape, has_vocabulary)
    assert all(name in page for name in [*given, "train.learning_rate"])
