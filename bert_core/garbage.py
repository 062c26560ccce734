"""Finds what no kept run needs. It knows the kinds of outputs by name, and leaves any other folder alone."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bert_core.manifest import MANIFEST, Manifest
from bert_core.model_line import ModelLine
from bert_core.record import UNFINISHED, RunRecord, newest_first
from bert_core.store import Output
from bert_core.workspace import Workspace

_PARTS = ("file", "pieces", "text", "tokens", "overlap")
_STAGES = ("download", "preprocess", "balance", "emit", "train", "evaluate", "rescore", "model")
"""Tokenizers and tasks are small, and cannot always be made again, so they are never freed."""
_OURS = re.compile(r"[0-9a-f]{20}(\.partial|\.checkpoints)?")


def find_garbage(workspace: Workspace, keep: int) -> list[Path]:
    """Kept are the `keep` newest runs, and of each line of models the latest and the one before it."""
    lines = [line.history for line in ModelLine.all_in(workspace)]
    pinned = {each.run for history in lines for each in (history.latest, history.previous) if each}
    runs = list(newest_first(workspace.runs))
    kept = {folder: record for number, (folder, record) in enumerate(runs) if number < keep or record.name in pinned}
    store = workspace.store
    needed = {path for record in kept.values() for path in _outputs_of(record, workspace)}
    needed |= {store.folder("train", each.train) for history in lines if (each := history.latest) and each.train}
    needed |= _parts_of(list(kept.values()), workspace)

    broken_off = [record for folder, record in kept.items() if _is_broken_off(folder)]
    # What a stage has half built says nowhere whose it is, and nor do the checkpoints of a record with no `training`.
    spared = {".partial"} if broken_off else set()
    if any("balance" in record.outputs and not (record.training or "train" in record.outputs) for record in broken_off):
        spared.add(".checkpoints")
    folders = [folder for kind in (*_PARTS, *_STAGES) for folder in sorted((store.root / kind).glob("*"))]
    return [
        *(folder for folder, _ in runs if folder not in kept),
        *(each for each in folders if _OURS.fullmatch(each.name) and each not in needed and each.suffix not in spared),
        *workspace.home.glob(".restoring-*"),
        *workspace.home.glob(".backing-up-*"),
    ]


def _is_broken_off(run: Path) -> bool:
    return (run / UNFINISHED).exists() and not (run / UNFINISHED).read_text()


def _outputs_of(record: RunRecord, workspace: Workspace) -> Iterator[Path]:
    store = workspace.store
    yield from (store.folder(name.partition("-")[0], key) for name, key in record.outputs.items())
    yield from map(store.checkpoints, filter(None, [record.training, record.outputs.get("train")]))
    if start := record.pins.get("start_from"):
        yield from Path(start).parents


def _parts_of(records: list[RunRecord], workspace: Workspace) -> set[Path]:
    """Parts are named by content, so they are traced from the sources: to files, to text, to token ids."""
    outputs = {kind: list(_outputs_in(workspace.store.root / kind)) for kind in (*_PARTS, "tokenizer")}
    keys = [record.outputs.get("tokenizer") for record in records if record.pins.get("files")]
    tokenizers = {each.digest() for each in outputs["tokenizer"] if each.manifest.key in keys or None in keys}
    digests = {identity for record in records for identity in record.pins.get("files", {}).values()}
    needed = set()
    for kind in _PARTS:
        for output in outputs[kind]:
            inputs = output.manifest.inputs
            if digests.intersection(inputs.values()) and (kind != "tokens" or inputs["tokenizer"] in tokenizers):
                needed.add(output.folder)
                digests.update(entry.sha256 for entry in output.manifest.files)
    return needed


def _outputs_in(folder: Path) -> Iterator[Output]:
    """Unverified: with a store on S3, a manifest may be all that is here."""
    for file in folder.glob(f"*/{MANIFEST}"):
        with suppress(ValueError):
            yield Output(file.parent, Manifest.parse(file.read_bytes(), file))
