"""`bert-pipeline gc` frees disk space. It writes no log, since it must work on a full disk."""

import sys
from collections import Counter
from pathlib import Path

import typer
from rich.filesize import decimal

from bert_cli.display import summary
from bert_core.events import Event, Notice, listening
from bert_core.files import bytes_in
from bert_core.workspace import Workspace
from bert_pipeline.runs.garbage import Garbage, find_garbage


def collect_garbage(names: list[str], keep: int, is_confirmed: bool, as_json: bool) -> None:
    with listening(_print_notice), (workspace := Workspace.current()).in_use(alone=True):
        garbage = find_garbage(workspace, keep, names)
        sizes = {folder: garbage.size_of(folder) for folder in garbage.folders}
        runs, total = [folder.name for folder in sizes if folder.parent == workspace.runs], sum(sizes.values())
        if not as_json:
            _print_spared(garbage, workspace)
            totals: Counter[str] = Counter()
            for folder, size in sizes.items():
                totals[folder.parent.relative_to(workspace.home).as_posix()] += size
            rows = [[name, decimal(size), ", ".join(runs) if name == "runs" else ""] for name, size in totals.items()]
            summary.print_table(["In", "Not needed", ""], rows, "There is nothing to free.")
            if sizes and not is_confirmed and sys.stdin.isatty():
                is_confirmed = typer.confirm(f"Free {decimal(total)}?")
        if is_confirmed:
            garbage.free()
    if as_json:
        spared = {_name_of(folder, workspace): reason for folder, reason in garbage.spared.items()}
        summary.print_json(
            {"freed": is_confirmed, "bytes": total, "runs": runs, "folders": list(map(str, sizes)), "spared": spared}
        )
    elif sizes:
        print(f"Freed {decimal(total)}." if is_confirmed else f"Nothing was deleted. --yes frees {decimal(total)}.")


def _print_spared(garbage: Garbage, workspace: Workspace) -> None:
    if garbage.spared:
        rows = [
            [_name_of(folder, workspace), "" if folder.parent == workspace.runs else decimal(bytes_in(folder)), reason]
            for folder, reason in garbage.spared.items()
        ]
        summary.print_table(["Spared", "Size", "Why"], rows, "")
        print("To free one of these, name it: bert-pipeline gc NAME\n")


def _name_of(folder: Path, workspace: Workspace) -> str:
    return folder.name if folder.parent == workspace.runs else folder.relative_to(workspace.home).as_posix()


def _print_notice(event: Event) -> None:
    if isinstance(event, Notice):
        print(event.text, file=sys.stderr)
