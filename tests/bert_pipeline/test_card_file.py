import pytest

from bert_pipeline.reports.card_file import write_card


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
