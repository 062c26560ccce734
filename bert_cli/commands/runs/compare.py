"""`bert-pipeline compare`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from bert_cli.display import summary
from bert_core.errors import PipelineError, UserError
from bert_core.scores.answers import compare_outputs
from bert_core.scores.wording import Gain, main_metric_name, metrics_of, shown, standing
from bert_core.storage.record import RunRecord
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from bert_pipeline.reports.facts import Results

DATA = ("documents", "heldout_documents", "train_samples", "train_tokens", "vocabulary_size")
SPEED = (
    "steps",
    "tokens",
    "tokens_per_second",
    "workers",
    "device",
    "precision",
    "matrix_library",
    "attention",
    "compiled",
)
LANGUAGE = ("heldout_loss", "heldout_accuracy", "next_sentence_accuracy", "unigram_loss")
SHOWN_INPUTS = 10


def compare_runs(first: str, second: str, as_json: bool) -> None:
    workspace = Workspace.current()
    records, runs = zip(*(_read_run(name, workspace) for name in (first, second)), strict=True)
    ours, theirs = map(_sections, runs)
    differences = {title: _differing(ours[title], theirs[title]) for title in ours}
    before, after = map(_scored_output, records, runs)
    gains = {
        task: compare_outputs(after, before, task) if before and after else None
        for task in runs[0].tasks
        if task in runs[1].tasks
    }
    notes = _notes(runs[0], runs[1], gains)
    if as_json:
        summary.print_json({"runs": [run.run for run in runs], **differences, "gains": gains, "notes": notes})
        return
    rows = []
    for title, differing in differences.items():
        listed = [[f"  {name}", *map(_cell, values)] for name, values in differing.items()]
        if title == "inputs" and listed[SHOWN_INPUTS:]:
            listed[SHOWN_INPUTS:] = [[f"  and {len(listed) - SHOWN_INPUTS:,} more", "", ""]]
        rows += [[title.capitalize(), "" if listed else "the same", ""], *listed]
    summary.print_table(["", *(run.run for run in runs)], rows, "")
    print("", *notes, sep="\n")


def _read_run(name: str, workspace: Workspace) -> tuple[RunRecord, Results]:
    folder = workspace.runs / name if (workspace.runs / name).is_dir() else Path(name).expanduser()
    if not folder.is_dir() or not (record := RunRecord.find(folder)):
        raise UserError(f"There is no run {name} in {workspace.home}. `bert-pipeline runs` lists them.")
    return record, Results.find(folder) or Results.of(record, workspace.store)


def _scored_output(record: RunRecord, results: Results) -> Output | None:
    """Returns the output that the run's task scores came from, if the store still has it."""
    kind = "train" if "tasks" in results.train else "evaluate"
    if results.tasks and kind in record.outputs:
        with suppress(PipelineError):
            return Workspace.current(record.settings.get("store")).store.get(kind, record.outputs[kind])
    return None


def _sections(run: Results) -> dict[str, dict[str, Any]]:
    tasks = {
        f"{task} {name}": shown(scores, metric)
        for task, scores in run.tasks.items()
        for metric, name in metrics_of(scores).items()
    }
    return {
        "settings": run.settings_in_effect,
        "versions": run.versions,
        "inputs": {name: digest[:12] for name, digest in run.inputs.items()},
        "data": {name: run.data.get(name) for name in DATA},
        "speed": {name: run.train.get(name) for name in SPEED}
        | {f"{name} seconds": each for name, each in run.seconds.items()},
        "scores": {name: run.train.get(name) for name in LANGUAGE} | tasks,
    }


def _differing(first: dict[str, Any], second: dict[str, Any]) -> dict[str, list[Any]]:
    return {name: [first.get(name), second.get(name)] for name in first | second if first.get(name) != second.get(name)}


def _notes(first: Results, second: Results, gains: dict[str, Gain | None]) -> list[str]:
    notes = []
    differing = {
        name for name in first.inputs.keys() & second.inputs.keys() if first.inputs[name] != second.inputs[name]
    }
    if differing & {"held-out", "tokenizer"}:
        notes.append("Their held-out samples or tokenizers differ, so their losses do not compare.")
    for task, gain in gains.items():
        if gain:
            metric = main_metric_name(second.tasks[task])
            notes.append(f"On {task}, by {metric}, {second.run} is {standing(gain, first.run)}.")
        elif f"task {task}" in differing:
            notes.append(f"Their rows of {task} differ, so those scores do not compare.")
        else:
            notes.append(
                f"On {task}, there is no verdict: it needs both models' answers for the same dev rows. "
                "Repeating the runs stores them."
            )
    return notes


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "-" if value is None else str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
