from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from bert_core.backup.restore import restore
from bert_core.settings.options import resolve_settings
from bert_core.storage.record import RunRecord
from bert_core.workspace import Workspace
from bert_pipeline.reports.curves import read_scalars
from bert_pipeline.reports.facts import Results
from bert_pipeline.reports.pages import html_report, model_card
from tests.support.browser import browsing, needs_chromium, screenshot

HOSTILE = "</td><script>document.title='x'</script><img src=http://127.0.0.1:9/x> {{ 7 * 7 }} [a](b) " + "long" * 40


def scores(*accuracies):
    seeds = [{"seed": seed, "accuracy": each, "one_answer": False} for seed, each in enumerate(accuracies)]
    mean = sum(accuracies) / len(accuracies)
    gain = {"difference": 0.1, "interval": [0.05, 0.15], "verdict": "better"}
    figures = {"accuracy": mean, "floor": {"accuracy": 0.5}, "gain_over_floor": gain, "gain": gain}
    return {"rte": {**figures, "rows": {"train": 900, "dev": 100}, "seeds": seeds}}


@pytest.fixture
def results(tmp_path):
    """Of a run from before there were reports."""
    workspace = Workspace(tmp_path)
    restored = restore(workspace, str(Path(__file__).parents[1] / "fixtures/version-1/backup"))
    return Results.of(RunRecord.read(workspace.runs / restored.run), workspace.store)


@pytest.mark.parametrize(
    ("start", "end", "verdict"),
    [
        (9, 4, "The model learned: its held-out loss fell from 9.00 to 4.00."),
        (4, 3.99, "Training changed little: the held-out loss stayed near 4.00."),
        (4, 4.1, "Training did not help: the held-out loss went from 4.00 to 4.10."),
        (9, 7, "The model has not learned: its held-out loss is 7.00, and word frequency's 6.00."),
    ],
)
def test_the_verdict_on_the_text(results, start, end, verdict):
    results.train |= {"heldout_loss": end, "unigram_loss": 6, "curve": [{"heldout_loss": start}]}
    results.tasks = {}
    assert results.verdict == verdict


def test_a_run_whose_start_was_exported_has_not_learned(results):
    results.train |= {"exported": "start", "exported_step": 0, "heldout_loss": 4, "unigram_loss": 6}
    results.tasks = {}
    assert results.verdict.startswith("Training did not help, so the starting model was exported")


@needs_chromium
@pytest.mark.parametrize("width", [1200, 360])
def test_the_report_stands_alone_fits_the_screen_and_keeps_text_as_text(results, tmp_path, width):
    results.train["filled_in"] = [{"before": HOSTILE, "word": "<b>", "after": "", "guesses": [HOSTILE]}]
    results.tasks, results.baselines = scores(0.6, 0.7), {HOSTILE: scores(0.5)}
    results.inputs[HOSTILE] = results.settings["note"] = HOSTILE
    results.seconds = {"train": 12.0}
    results.data = {
        "documents": 9,
        "heldout_documents": 1,
        "train_samples": 3,
        "train_tokens": 30,
        "length_histogram": [1, 2],
    }
    results.data["drops"] = {"counts": {"documents: a copy": 1}, "examples": {"documents: a copy": [HOSTILE]}}
    scalars = read_scalars(list(tmp_path.glob("store/train/*/tensorboard/*")))
    (file := tmp_path / "report.html").write_text(html_report(results, scalars, HOSTILE))
    with browsing(file.as_uri(), width) as page:
        page.goto(file.as_uri())
        for summary in page.locator("summary").all():
            summary.click()
        screenshot(page, f"hostile-report-{width}", full_page=True)
        assert page.inner_text("body").count(HOSTILE) == 8
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        assert (page.locator("script").count(), page.refused) == (0, [])
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("given", "has_shape", "has_vocabulary"),
    [({}, True, True), ({"tokenizer.source": "a/b"}, True, False), ({"model.init_from": "a/b"}, False, False)],
)
def test_the_report_lists_no_setting_that_was_overruled(results, given, has_shape, has_vocabulary):
    results.settings |= {"tokenizer.source": None} | given
    page = html_report(results, {}, "model")
    assert ("model.layers" in page, "tokenizer.strip_accents" in page) == (has_shape, has_vocabulary)
    assert all(name in page for name in [*given, "train.learning_rate"])


def test_the_card_names_data_and_licences_and_no_folder(results):
    settings = resolve_settings("adapt", corpus=["wikipedia:de", "/secret/<b>.csv", "s3://secret/mine"])
    results.settings["model.init_from"], results.baselines = settings.model.init_from, {"/secret/old": scores(0.5)}
    results.tasks = scores(0.6, 0.7)
    _, header, text = model_card(results, settings).split("---\n", 2)
    assert yaml.safe_load(header)["base_model"] == "answerdotai/ModernBERT-base"
    page = MarkdownIt("commonmark").enable("table").render(text)
    for wanted in ("wikipedia:de, under CC BY-SA 4.0", "&lt;b&gt;.csv", "none was stated", "accuracy 0.650 ± 0.071"):
        assert wanted in page
    assert "Always the majority answer | accuracy 0.500 |" in text
    assert "secret" not in text
