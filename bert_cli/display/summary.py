"""The few lines that a command ends on."""

import json
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.text import Text

from bert_core.scores.wording import caveats, in_a_line, main_metric_name, metrics_of, standing
from bert_pipeline.reports.training_notes import export_note, training_path


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2))


def print_run(result: dict[str, Any]) -> None:
    stages, metrics, night = result["stages"], result["metrics"], result.get("nightly")
    if night and not result["model"]:
        print_rows([*_night_rows(night), ("Log", result["log"])])
        return
    rows = [("Stages", ", ".join(f"{name} {_outcome(stage)}" for name, stage in stages.items()))]
    if loader := metrics.get("loader"):
        speed = f"{loader['samples_per_second']:,.0f} samples/s in one process, over {loader['batches']:,} batches"
        rows += [("Loader", speed), ("Padding", f"{loader['padding_share']:.1%} of the batches' places")]
    if "heldout_loss" in metrics:
        loss = f"{metrics['heldout_loss']:.2f} after {metrics.get('exported_step', metrics['steps']):,} steps"
        loss += f", from {metrics.get('start_heldout_loss') or metrics['curve'][0]['heldout_loss']:.2f}"
        rows.append(("Held-out loss", f"{loss} (guessing by word frequency: {metrics['unigram_loss']:.2f})"))
        if note := export_note(metrics):
            rows.append(("  note", note))
    if "precision" in metrics:
        rows.append(("Trained on", training_path(metrics)))
    rows += score_rows(metrics)
    if not stages["backup"]["skipped"]:
        rows.append(("Backup", stages["backup"]["path"]))
    if result["emitted"]:
        rows.append(("Emitted shards", result["emitted"]))
    rows += [("Report", result["report_html"] or result["report"]), ("Log", result["log"])]
    if result.get("card"):
        rows.append(("Card", result["card"]))
    last_path = [stage["path"] for stage in stages.values() if stage["path"]][-1]
    rows.append(("Model", result["model"]) if result["model"] else ("Output", last_path))
    rows += _night_rows(night) if night else []

    console = _console()
    if metrics.get("filled_in"):
        console.print("\nMasked words in held-out text, and the model's guesses:", style="bold")
        for example in metrics["filled_in"]:
            before, after = (" ".join(example[side].split()) for side in ("before", "after"))
            guesses = (", ".join(example["guesses"]), "green")
            console.print(
                Text.assemble(f"  {before} ", (f"[{example['word']}]", "bold"), f" {after}\n    -> ", guesses)
            )
    console.print(Text(f"\nRun {result['run']} completed", "bold"))
    if result["verdict"]:
        console.print(Text(result["verdict"]))
    print_rows(rows)


def score_rows(result: dict[str, Any]) -> list[tuple[str, str]]:
    rows = []
    for task, scores in result["tasks"].items():
        floor = " / ".join(f"{scores['floor'][metric]:.3f}" for metric in metrics_of(scores))
        rows.append((task, f"{in_a_line(scores)} (always the majority answer: {floor})"))
        metric = main_metric_name(scores)
        if gain := scores.get("gain_over_floor"):
            rows.append(("", f"This model's {metric} is {standing(gain, 'that floor')}."))
        for name, theirs in result.get("baselines", {}).items():
            rows.append(("  baseline", f"{in_a_line(theirs[task])} for {name}"))
            if gain := theirs[task].get("gain"):
                rows.append(("", f"This model's {metric} is {standing(gain, 'that baseline')}."))
        rows += [("  note", sentence) for sentence in caveats(task, scores)]
        rows += [("  fine-tuned", folder) for name, folder in result.get("fine_tuned", {}).items() if name == task]
    return rows


def print_rows(rows: list[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        _console().print(Text.assemble((f"  {label:{width}}  ", "dim"), value))


def print_table(header: list[str], rows: list[list[str]], when_empty: str) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, *rows] if rows else [[when_empty]]:
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip()
        _console().print(Text(line, "dim" if row is header else ""))


def local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"


def _night_rows(night: dict[str, Any]) -> list[tuple[str, str]]:
    outcome = ": ".join(filter(None, [night["outcome"], "; ".join(night["reasons"] or night["notes"])]))
    return [
        ("Nightly", outcome),
        ("Latest", f"{night['latest_run']}, at {night['latest']}" if night["latest"] else "none"),
    ]


def _console() -> Console:
    return Console(highlight=False, soft_wrap=True)


def _outcome(stage: dict[str, Any]) -> str:
    return "skipped" if stage["skipped"] else "cached" if stage["cached"] else f"{stage['seconds']:.0f} s"
