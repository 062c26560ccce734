"""Finds what no kept run needs, and the user can get back. It leaves alone any folder that it does not know."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bert_core.backup.lookup import backed_up_digests
from bert_core.errors import UserError
from bert_core.files import bytes_in, file_digest, files_under
from bert_core.storage.manifest import Manifest
from bert_core.storage.record import (
    HTML_REPORT,
    RECORD,
    REPORT,
    RESTORED,
    RESULTS,
    UNFINISHED,
    RunRecord,
    checkpoints_in,
    newest_first,
)
from bert_core.storage.set_aside import set_aside, users_files
from bert_core.storage.store import IRREPLACEABLE, Output, discard
from bert_core.workspace import Workspace
from bert_pipeline.nightly.model_line import ModelLine

_PARTS = ("file", "pieces", "text", "tokens", "overlap")
_STAGES = ("download", "preprocess", "balance", "emit", "train", "evaluate", "rescore", "model")
"""Tokenizers and tasks are small, and cannot always be made again, so they are never freed."""
_OURS = re.compile(r"[0-9a-f]{20}(\.partial|\.checkpoints)?")
_OURS_IN_A_RUN = (RECORD, REPORT, HTML_REPORT, RESULTS, "seen.npy", UNFINISHED)
UNFINISHED_RUN, IN_NO_BACKUP, KEPT_MODEL = "unfinished", "in no backup", "a kept model"


@dataclass
class Garbage:
    home: Path
    folders: dict[Path, list[Path]] = field(default_factory=dict)
    """What can be freed, each with the user's own files in it. Those are set aside."""
    spared: dict[Path, str] = field(default_factory=dict)
    """What no kept run needs but is freed only if the user names it, each with the reason."""

    def size_of(self, folder: Path) -> int:
        return bytes_in(folder) - sum(file.stat().st_size for file in self.folders[folder])

    def free(self) -> None:
        """Folders with nothing to set aside go first, since moving files needs a little room on the disk."""
        for folder in sorted(self.folders, key=lambda folder: bool(self.folders[folder])):
            set_aside(self.home, folder, self.folders[folder], f"{folder} holds files that may be yours.")
            discard(folder)


def find_garbage(workspace: Workspace, keep: int, names: Collection[str] = ()) -> Garbage:
    """Kept are the `keep` newest runs, and those that a line of models needs. `names` are of runs or store folders."""
    store, garbage, runs = workspace.store, Garbage(workspace.home), dict(newest_first(workspace.runs))
    lines = [line.history for line in ModelLine.all_in(workspace)]
    pinned = {attempt.run for history in lines for attempt in history.needed}
    outputs = [
        folder
        for kind in (*_PARTS, *_STAGES)
        for folder in sorted((store.root / kind).glob("*"))
        if _OURS.fullmatch(folder.name)
    ]
    named = {_folder_named(name, [*runs, *outputs], workspace) for name in names}

    kept, needed, in_backups = {}, set[Path](), set[str]()
    for number, (folder, record) in enumerate(runs.items()):
        if record.name in pinned or (number < keep and folder not in named):
            kept[folder] = record
        elif folder not in named and _is_unfinished(folder, record, workspace):
            kept[folder], garbage.spared[folder] = record, UNFINISHED_RUN
        else:
            in_backups |= (digests := backed_up_digests(workspace, record))
            if folder not in named and not _results_of(record, workspace) <= digests:
                garbage.spared[folder] = IN_NO_BACKUP  # its shards can be made again, and so are freed
                needed |= {path for path in _outputs_of(record, workspace) if path.parent.name in IRREPLACEABLE}
    needed |= {path for record in kept.values() for path in _outputs_of(record, workspace)}
    needed |= {store.folder("train", each.train) for history in lines for each in history.needed if each.train}
    needed |= _parts_of(list(kept.values()), workspace)
    if in_use := sorted(named & {*needed, *kept}):
        raise UserError(
            f"{in_use[0]} is needed by a line of nightly models or by a run that stays. Name that run, or leave it out."
        )

    freed = {folder: record for folder, record in runs.items() if folder not in {*kept, *garbage.spared}}
    of_freed = {path for record in freed.values() for path in _outputs_of(record, workspace)}
    named |= {path for folder in named & runs.keys() for path in _outputs_of(runs[folder], workspace)}
    half_built = _half_built_in_use(kept)
    for folder in (each for each in outputs if each not in needed):
        if folder not in named and folder.suffix in half_built:
            continue
        if folder not in named and (reason := _why_spared(folder, is_of_freed_run=folder in of_freed)):
            garbage.spared[folder] = reason
        else:
            garbage.folders[folder] = _users_files_in_output(folder)
    garbage.folders = {folder: _users_files_in_run(folder) for folder in freed} | garbage.folders
    for files in garbage.folders.values():
        files[:] = [file for file in files if file_digest(file) not in in_backups]
    leftovers = [*workspace.home.glob(".restoring-*"), *workspace.home.glob(".backing-up-*")]
    garbage.folders |= {folder: [] for folder in leftovers}
    return garbage


def _folder_named(name: str, folders: list[Path], workspace: Workspace) -> Path:
    meant = {workspace.runs / name, workspace.home / name, Path(name).expanduser().resolve()}
    if not (folder := next((each for each in folders if each in meant or each.resolve() in meant), None)):
        raise UserError(
            f"{name} is neither a run nor an output in {workspace.home}. `bert-pipeline gc` lists the names."
        )
    return folder


def _is_unfinished(folder: Path, record: RunRecord, workspace: Workspace) -> bool:
    """A later run of the same request takes the marker away, so checkpoints with no model count too."""
    if (folder / UNFINISHED).exists() and (folder / UNFINISHED).read_text() != RESTORED:
        return True
    checkpoints = checkpoints_in(workspace.store.checkpoints(record.training)) if record.training else []
    return bool(checkpoints) and "train" not in record.outputs


def _results_of(record: RunRecord, workspace: Workspace) -> set[str]:
    """The digests of the files of its model and its scores."""
    folders = [
        workspace.store.folder(kind, key) for kind, key in record.outputs.items() if kind in ("train", "evaluate")
    ]
    return {entry.sha256 for folder in folders if (output := _unverified(folder)) for entry in output.manifest.files}


def _half_built_in_use(kept: dict[Path, RunRecord]) -> set[str]:
    """Half-built outputs say nowhere whose they are, and nor do the checkpoints of a record with no `training`."""
    broken_off = [record for folder, record in kept.items() if _is_broken_off(folder)]
    suffixes = {".partial"} if broken_off else set()
    if any("balance" in record.outputs and not (record.training or "train" in record.outputs) for record in broken_off):
        suffixes.add(".checkpoints")
    return suffixes


def _why_spared(folder: Path, *, is_of_freed_run: bool) -> str | None:
    if folder.suffix == ".partial":
        return None
    if folder.parent.name == "evaluate" and (folder / "models").is_dir():
        return KEPT_MODEL
    is_model = folder.parent.name == "train" and (checkpoints_in(folder) or (folder / "model").is_dir())
    return IN_NO_BACKUP if is_model and not is_of_freed_run else None


def _users_files_in_output(folder: Path) -> list[Path]:
    if folder.parent.name == "train" and not folder.suffix and not _unverified(folder):
        return files_under(folder)  # With no manifest, only what a backup holds is known to be ours.
    if folder.suffix != ".checkpoints":
        return users_files(folder) if folder.suffix != ".partial" else []
    ours = checkpoints_in(folder)
    beside = [
        file
        for each in folder.glob("[!.]*")
        if each not in ours and each.suffix != ".partial"
        for file in (files_under(each) if each.is_dir() else [each])
    ]
    return [*beside, *(file for checkpoint in ours for file in users_files(checkpoint))]


def _users_files_in_run(folder: Path) -> list[Path]:
    ours = {*(folder / name for name in _OURS_IN_A_RUN), *folder.glob("logs/*.log")}
    return [file for file in files_under(folder) if file not in ours]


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
    outputs = {kind: list(outputs_in(workspace.store.root / kind)) for kind in (*_PARTS, "tokenizer")}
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


def outputs_in(folder: Path) -> Iterator[Output]:
    return filter(None, map(_unverified, folder.glob("*")))


def _unverified(folder: Path) -> Output | None:
    """Opens an output without checking its files, since with a store on S3 only the manifest may be here."""
    manifest = Manifest.last_written(folder)
    return Output(folder, manifest) if manifest else None
