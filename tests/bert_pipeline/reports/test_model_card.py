import pytest
import yaml
from markdown_it import MarkdownIt

from bert_core.hub import locate_model
from bert_core.settings.options import resolve_settings
from bert_pipeline.reports.model_card import CARD, model_card, write_card
from bert_pipeline.reports.run_reports import copy_card
from tests.support.hub import Hub
from tests.support.results import rte_scores


@pytest.fixture
def card(tmp_path):
    write_card(file := tmp_path / "README.md", "# First\n", "first-run")
    return file


def test_a_run_updates_its_own_card(card):
    write_card(card, "# With scores\n", "first-run")
    assert card.read_text().startswith("# With scores\n")


def test_another_runs_card_stays_unless_its_model_was_replaced(card):
    write_card(card, "# Second\n", "second-run")
    assert card.read_text().startswith("# First\n")
    write_card(card, "# Second\n", "second-run", replace_other_runs=True)
    assert card.read_text().startswith("# Second\n")


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(b"First", b"Mine"),
        lambda text: text + b"Ask me before you use it.\n",
        lambda text: "# Modèle\n".encode("latin-1"),
        lambda text: b"",
    ],
)
def test_an_edited_card_stays(card, edit):
    card.write_bytes(edited := edit(card.read_bytes()))
    write_card(card, "# Again\n", "first-run", replace_other_runs=True)
    assert card.read_bytes() == edited


def test_the_card_names_data_and_licences_and_no_folder(results, tmp_path, monkeypatch):
    with Hub() as hub:
        hub.replace_the_real_one(monkeypatch, tmp_path / "cache")
        hub.repositories["answerdotai/ModernBERT-base"] = {"config.json": b"{}", "model.safetensors": b"weights"}
        locate_model("answerdotai/ModernBERT-base")
    for name in ("reviews/labelled", "adapt-12345678", "news@latest"):
        assert "base_model" not in model_card(results, resolve_settings("adapt", init_from=name))
    settings = resolve_settings("adapt", corpus=["wikipedia:de", "/secret/<b>.csv", "s3://secret/mine"])
    results.settings["model.init_from"], results.baselines = settings.model.init_from, {"/secret/old": rte_scores(0.5)}
    results.tasks = rte_scores(0.6, 0.7)
    _, header, text = model_card(results, settings).split("---\n", 2)
    assert yaml.safe_load(header)["base_model"] == "answerdotai/ModernBERT-base"
    page = MarkdownIt("commonmark").enable("table").render(text)
    for wanted in ("wikipedia:de, under CC BY-SA 4.0", "&lt;b&gt;.csv", "none was stated", "accuracy 0.650 ± 0.071"):
        assert wanted in page
    assert "Always the majority answer | accuracy 0.500 |" in text
    assert "secret" not in text


def test_a_copy_has_the_users_edits_and_a_later_runs_copy_replaces_it(tmp_path):
    copy_card(tmp_path / "run-with-no-card", tmp_path)
    assert not (tmp_path / "README.md").exists()
    write_card(first := tmp_path / "first-run" / CARD, "# First\n", "first-run")
    copy_card(first.parent, tmp_path)
    assert (tmp_path / "README.md").read_text() == first.read_text()
    first.write_text(first.read_text() + "Ask me before you use it.\n")
    copy_card(first.parent, tmp_path)
    assert "Ask me" in (tmp_path / "README.md").read_text()

    write_card(second := tmp_path / "second-run" / CARD, "# Second\n", "second-run")
    copy_card(second.parent, tmp_path)
    assert (tmp_path / "README.md").read_text() == second.read_text()
