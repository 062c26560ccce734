from pathlib import Path

from bert_cli.display import summary
from bert_pipeline.results import SweepResult, SweepRow
from tests.support.results import run_result


def test_a_long_path_stays_on_one_line_in_a_narrow_terminal(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "40")
    model = Path("/a folder/[bold]/:smile:", "long " * 50, "model")
    summary.print_result(run_result(name="mine", model=model), as_json=False)
    lines = capsys.readouterr().out.splitlines()
    assert "Run mine (demo) completed" in lines
    assert lines[-2:] == ["  Log            /logs/1.log", f"  Model          {model}"]


def test_columns_line_up_for_wide_characters(capsys):
    summary.print_table(["Run", "State"], [["日本語", "done"], ["a", ""]], "None.")
    summary.print_table(["Run"], [], "None.")
    assert capsys.readouterr().out.splitlines() == ["Run     State", "日本語  done", "a", "None."]


def test_a_sweep_ends_in_a_ranked_table(capsys):
    rows = [
        SweepRow(settings={"train.steps": 0}, error="[red]Too few."),
        SweepRow(settings={"train.steps": 5}, result=run_result("short", loss=5)),
        SweepRow(settings={"train.steps": 9}, result=run_result("long", loss=4, name="mine-3")),
    ]
    summary.print_result(SweepResult.ranked(rows), as_json=False)
    assert capsys.readouterr().out.strip().splitlines() == [
        "The runs are ranked by held-out loss, with the best first.",
        "Rank  train.steps  Held-out loss  Run     Error",
        "1     9            4.000          mine-3",
        "2     5            5.000          short",
        "      0                                   [red]Too few.",
        "",
        "  Best run's report  /runs/long/report.html",
        "  Best run's model   /store/long/model",
    ]
