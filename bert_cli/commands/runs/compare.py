"""`bert-pipeline compare` shows what differs between two runs, and which of them is better at each task."""

from contextlib import suppress
from pathlib import Path

from bert_cli.display import summary
from bert_core.errors import PipelineError
from bert_core.results.scores import ComputePath, Gain
from bert_core.results.training import FinetuneMetrics
from bert_core.scores.answers import compare_outputs
from bert_core.storage.record import RunRecord, find_run, require_run
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from bert_pipeline.reports.saved_results import SavedResults
from bert_pipeline.results import LOSS_INPUTS

DATA = ("documents", "heldout_documents", "train_samples", "train_tokens", "vocabulary_size")
SPEED = ("steps", "tokens", "tokens_per_second", "workers", "device", *ComputePath.model_fields)
HELDOUT_SCORES = ("heldout_loss", "heldout_accuracy", "next_sentence_accuracy", "unigram_loss", "chance_loss")
SHOWN_INPUTS = 10


def compare_runs(first: str, second: str, as_json: bool) -> None:
    workspace = Workspace.current()
    records, runs = zip(*(_read_run(name, workspace) for name in (first, second)), strict=True)
    first_sections, second_sections = map(_sections, runs)
    differences = {title: _differing(values, second_sections[title]) for title, values in first_sections.items()}
    first_scores, second_scores = map(_scored_output, records, runs)
    gains = {
        task: compare_outputs(second_scores, first_scores, task) if first_scores and second_scores else None
        for task in runs[0].tasks
        if task in runs[1].tasks
    }
    notes = _notes(runs[0], runs[1], gains)
    if as_json:
        dumped = {task: gain and gain.model_dump() for task, gain in gains.items()}
        summary.print_json({"runs": [run.run for run in runs], **differences, "gains": dumped, "notes": notes})
        return
    rows = []
    for title, differing in differences.items():
        listed = [[f"  {name}", *map(_cell, values)] for name, values in differing.items()]
        if title == "inputs" and len(listed) > SHOWN_INPUTS:
            listed[SHOWN_INPUTS:] = [[f"  and {len(listed) - SHOWN_INPUTS:,} more", "", ""]]
        rows += [[title.capitalize(), "" if listed else "the same", ""], *listed]
    summary.print_table(["", *(run.run for run in runs)], rows, "")
    print("", *notes, sep="\n")


def _read_run(name: str, workspace: Workspace) -> tuple[RunRecord, SavedResults]:
    """Reads a run of this workspace by either of its names, or any run by its folder."""
    folder = Path(name).expanduser()
    record = RunRecord.find(folder) if folder.is_dir() else None
    if not record or find_run(workspace.runs, name):
        record = require_run(workspace.runs, name)
        folder = workspace.runs / record.name
    return record, SavedResults.find(folder) or SavedResults.of(record, workspace.store)


def _scored_output(record: RunRecord, results: SavedResults) -> Output | None:
    """Returns the output that the run's task scores came from, if the store still has it."""
    kind = "train" if isinstance(results.train, FinetuneMetrics) else "evaluate"
    if results.tasks and kind in record.outputs:
        with suppress(PipelineError):
            return Workspace.current(record.settings.get("store")).store.get(kind, record.outputs[kind])
    return None


def _sections(run: SavedResults) -> dict[str, dict[str, object]]:
    """Returns the values that are compared, by section and name. A value that the run lacks is None."""
    tasks = {
        f"{task} {name}": scores.with_spread(metric)
        for task, scores in run.tasks.items()
        for metric, name in scores.metric_names.items()
    }
    return {
        "settings": run.settings_in_effect,
        "versions": run.versions,
        "inputs": {name: digest[:12] for name, digest in run.inputs.items()},
        "data": {name: getattr(run.data, name, None) for name in DATA},
        "speed": {name: getattr(run.train, name, None) for name in SPEED}
        | {f"{name} seconds": each for name, each in run.seconds.items()},
        "scores": {name: getattr(run.train, name, None) for name in HELDOUT_SCORES} | tasks,
    }


def _differing(first: dict[str, object], second: dict[str, object]) -> dict[str, list[object]]:
    return {name: [first.get(name), second.get(name)] for name in first | second if first.get(name) != second.get(name)}


def _notes(first: SavedResults, second: SavedResults, gains: dict[str, Gain | None]) -> list[str]:
    notes = []
    differing = {
        name for name in first.inputs.keys() & second.inputs.keys() if first.inputs[name] != second.inputs[name]
    }
    if differing.intersection(LOSS_INPUTS):
        notes.append("Their held-out samples or tokenizers differ, so their losses do not compare.")
    for task, gain in gains.items():
        if gain:
            metric = second.tasks[task].main_metric_name
            notes.append(f"On {task}, by {metric}, {second.run} is {gain.relative_to(first.run)}.")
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
