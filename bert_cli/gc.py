"""`bert-pipeline gc`."""

import sys
from collections import Counter

import typer
from rich.filesize import decimal

from bert_cli import summary
from bert_core.files import bytes_in
from bert_core.garbage import find_garbage
from bert_core.store import discard
from bert_core.workspace import Workspace


def collect_garbage(keep: int, is_confirmed: bool, as_json: bool) -> None:
    workspace = Workspace.current()
    with workspace.in_use(alone=True):
        sizes = {folder: bytes_in(folder) for folder in find_garbage(workspace, keep)}
        runs, total = [folder.name for folder in sizes if folder.parent == workspace.runs], sum(sizes.values())
        if not as_json:
            kinds: Counter[str] = Counter()
            for folder, size in sizes.items():
                kinds[folder.parent.relative_to(workspace.home).as_posix()] += size
            rows = [[kind, decimal(size), ", ".join(runs) * (kind == "runs")] for kind, size in kinds.items()]
            summary.print_table(["In", "Not needed", ""], rows, "There is nothing to free.")
            if sizes and not is_confirmed and sys.stdin.isatty():
                is_confirmed = typer.confirm(f"Free {decimal(total)}?")
        for folder in sizes if is_confirmed else []:
            discard(folder)
    if as_json:
        summary.print_json({"freed": is_confirmed, "bytes": total, "runs": runs, "folders": list(map(str, sizes))})
    elif sizes:
        print(f"Freed {decimal(total)}." if is_confirmed else f"Nothing was deleted. --yes frees {decimal(total)}.")
