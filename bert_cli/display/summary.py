"""Prints what a command ends on: a result's summary, a table, or a JSON document."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bert_core.results.scores import list_metrics
from bert_core.results.training import FilledIn, PretrainMetrics
from bert_pipeline.reports.ranking import ranking_sentence, ranking_table
from bert_pipeline.results import EvaluationResult, NightSummary, RunResult, StageSummary, SweepResult

UNLIMITED_WIDTH = 1_000_000
Rows = list[tuple[str, object]]


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps(document, indent=2))


def print_result(result: RunResult | EvaluationResult | SweepResult, as_json: bool) -> None:
    if as_json:
        print_json(result.as_json())
    elif isinstance(result, RunResult):
        _print_run(result)
    elif isinstance(result, EvaluationResult):
        _console().print(Text(f"\n{result.verdict}"))
        print_rows(_score_rows(result) + _fine_tuned_rows(result.fine_tuned))
    else:
        _console().print(Text(f"\n{ranking_sentence(result)}", "bold"))
        print_table(*ranking_table(result), when_empty="")
        if result.best:
            print()
            print_rows([("Best run's report", result.best.report_html), ("Best run's model", result.best.model)])


def print_rows(rows: Iterable[tuple[str, object]]) -> None:
    """Prints each value beside its label, and leaves out those that are None."""
    table = Table.grid(padding=(0, 2))
    for label, value in rows:
        if value is not None:
            table.add_row(Text(f"  {label}", "dim"), Text(str(value)))
    _print_unwrapped(table)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], when_empty: str) -> None:
    if not rows:
        print(when_empty)
        return
    table = Table.grid(padding=(0, 2))
    table.add_row(*map(Text, header), style="dim")
    for row in rows:
        table.add_row(*map(Text, row))
    _print_unwrapped(table)


def local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"


def _print_run(result: RunResult) -> None:
    night_rows = _night_rows(result.nightly) if result.nightly else []
    if result.nightly and not result.model:
        print_rows([*night_rows, ("Log", result.log)])
        return
    console, training = _console(), result.training
    rows: Rows = [("Stages", ", ".join(f"{name} {_outcome(stage)}" for name, stage in result.stages.items()))]
    if loader := result.loader:
        speed = f"{loader.samples_per_second:,.0f} samples/s in one process, over {loader.batches:,} batches"
        rows += [("Loader", speed), ("Padding", f"{loader.padding_share:.1%} of the batches' places")]
    if isinstance(training, PretrainMetrics):
        _print_guesses(training.filled_in)
        start = training.start_heldout_loss or training.curve[0].heldout_loss
        loss = f"{training.heldout_loss:.2f} after {training.step_of_model:,} steps, from {start:.2f}"
        rows.append(("Held-out loss", f"{loss} (guessing by {training.guessing.name}: {training.guessing.loss:.2f})"))
        rows.append(("  note", training.export_note))
    if training:
        rows.append(("Trained on", training.trained_on))
    rows += _score_rows(result.evaluation or EvaluationResult(tasks=result.tasks))
    rows += [("Backup", result.backup), ("Emitted shards", result.emitted)]
    rows += [("Report", result.report_html or result.report), ("Log", result.log), ("Card", result.card)]
    last_output = [stage.path for stage in result.stages.values() if stage.path][-1]
    rows.append(("Model", result.model) if result.model else ("Output", last_output))
    rows += _fine_tuned_rows(result.fine_tuned, result.name or result.run)

    title = f"{result.name} ({result.run})" if result.name else result.run
    console.print(Text(f"\nRun {title} completed", "bold"))
    if result.verdict:
        console.print(Text(result.verdict))
    print_rows(rows + night_rows)


def _print_guesses(examples: list[FilledIn]) -> None:
    console = _console()
    if examples:
        console.print("\nMasked words in held-out text, and the model's guesses:", style="bold")
    for example in examples:
        before, after = (" ".join(text.split()) for text in (example.before, example.after))
        word, guesses = (f"[{example.word}]", "bold"), (", ".join(example.guesses), "green")
        console.print(Text.assemble(f"  {before} ", word, f" {after}\n    -> ", guesses))


def _score_rows(result: EvaluationResult) -> Rows:
    rows: Rows = []
    for task, scores in result.tasks.items():
        for split, ours in scores.splits.items():
            rows.append((task if split == "dev" else f"{task}, {split} set", ours))
            others = [(each.name, list_metrics(each.metrics), each.gain) for each in ours.references]
            for name, by_task in result.baselines.items():
                others.append((f"the baseline {name}", str(theirs := by_task[task].splits[split]), theirs.gain))
            for name, figures, gain in others:
                verdict = f". This model's {ours.main_metric_name} is {gain}" if gain else ""
                rows.append(("  against", f"{name}: {figures}{verdict}"))
        rows += [("  note", sentence) for sentence in scores.caveats(task)]
    return rows


def _fine_tuned_rows(folders: dict[str, Path], run: str | None = None) -> Rows:
    rows: Rows = []
    for task, folder in folders.items():
        model = shlex.quote(f"{run}/{task}" if run else str(folder))
        rows += [(f"Fine-tuned on {task}", folder), ("  to use it", f"bert-pipeline predict {model} FILE")]
    return rows


def _night_rows(night: NightSummary) -> Rows:
    return [("Nightly", night), ("Latest", f"{night.latest_run}, at {night.latest}" if night.latest else "none")]


def _outcome(stage: StageSummary) -> str:
    return "skipped" if stage.skipped else "cached" if stage.cached else f"{stage.seconds:.0f} s"


def _print_unwrapped(table: Table) -> None:
    """Prints each row as one line with no padding at its end, so that a long path can be copied whole."""
    console = _console()
    for segments in console.render_lines(table, console.options.update_width(UNLIMITED_WIDTH), pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line)


def _console() -> Console:
    return Console(highlight=False, soft_wrap=True)
