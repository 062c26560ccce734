"""Decides what `gc` frees: whatever no kept run needs and the user can get back. Unknown folders are left alone."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from bert_core.backup.destinations import open_destination
from bert_core.backup.file_transfer import part_of
from bert_core.backup.places import manifest_at, used_places
from bert_core.errors import PipelineError, UserError
from bert_core.events import warn
from bert_core.files import bytes_in, file_digest, files_under, json_digest
from bert_core.hub import MODEL_CARD
from bert_core.storage.kept_models import KEPT_MODELS
from bert_core.storage.kinds import COLLECTED, IRREPLACEABLE, PARTS, RESULT_KINDS
from bert_core.storage.manifest import MANIFEST, Manifest
from bert_core.storage.record import RUN_FILES, RunRecord, RunStatus, checkpoints_in, find_run, newest_first
from bert_core.storage.set_aside import set_aside, users_files
from bert_core.storage.store import Store, discard, outputs_in
from bert_core.workspace import Workspace
from bert_pipeline.nightly.model_line import ModelLine

_OUTPUT_NAME = re.compile(r"[0-9a-f]{20}(\.partial|\.checkpoints)?")
UNFINISHED_RUN, BEING_EXTENDED = "unfinished", "being extended"
IN_NO_BACKUP, KEPT_MODEL = "in no backup", "a kept model"


@dataclass
class Garbage:
    home: Path
    folders: dict[Path, list[Path]] = field(default_factory=dict)
    """The folders that can be freed, each with the user's own files in it. Those files are set aside."""
    spared: dict[Path, str] = field(default_factory=dict)
    """The folders that are freed only if the user names them, each with the reason."""

    def size_of(self, folder: Path) -> int:
        return bytes_in(folder) - sum(file.stat().st_size for file in self.folders[folder])

    def free(self) -> None:
        """Frees the folders. Those with nothing to set aside go first, since moving files needs a little room."""
        for folder in sorted(self.folders, key=lambda folder: bool(self.folders[folder])):
            set_aside(self.home, folder, self.folders[folder], f"{folder} holds files that may be yours.")
            discard(folder)


def find_garbage(workspace: Workspace, keep: int, names: Collection[str] = ()) -> Garbage:
    """Keeps the `keep` newest runs and those that a nightly line needs. `names` are runs or outputs to free anyway."""
    store, garbage, runs = workspace.store, Garbage(workspace.home), dict(newest_first(workspace.runs))
    nights = [attempt for line in ModelLine.all_in(workspace) for attempt in line.history.needed]
    outputs = [folder for kind in COLLECTED for folder in sorted((store.root / kind).glob("*"))]
    outputs = [folder for folder in outputs if _OUTPUT_NAME.fullmatch(folder.name)]
    named = {_folder_named(name, [*runs, *outputs], workspace) for name in names}

    # A kept run keeps all of its outputs.
    kept = {folder: runs[folder] for folder in list(runs)[:keep] if folder not in named}
    kept |= {folder: record for folder, record in runs.items() if any(record.name == each.run for each in nights)}
    for folder, record in runs.items():
        if folder not in {*kept, *named} and _is_unfinished(record, store):
            kept[folder], garbage.spared[folder] = record, UNFINISHED_RUN
    unfinished = [record for record in kept.values() if record.status is not RunStatus.FINISHED]
    for folder in {workspace.runs / record.extends for record in unfinished if record.extends}:
        if folder in runs and folder not in kept:
            kept[folder], garbage.spared[folder] = runs[folder], BEING_EXTENDED
    needed = _outputs_of(kept.values(), store) | _parts_of(kept.values(), store)
    needed |= {store.folder("train", each.train) for each in nights if each.train}
    needed |= {store.folder("evaluate", each.evaluate) for each in nights if each.evaluate}

    # Any other run is freed if a backup has its results. If none has, it loses only what can be made again.
    freed, in_backups = {}, set[str]()
    for folder, record in runs.items():
        if folder in kept:
            continue
        in_backups |= (digests := _backed_up_digests(workspace, record))
        if folder in named or _result_digests(record, store) <= digests:
            freed[folder] = record
            garbage.folders[folder] = _users_files_in_run(folder)
        else:
            garbage.spared[folder] = IN_NO_BACKUP
            needed |= {path for path in _outputs_of([record], store) if path.parent.name in IRREPLACEABLE}
    if in_use := sorted(named & {*needed, *kept}):
        raise UserError(
            f"{in_use[0]} is needed by a line of nightly models or by a run that stays. Name that run, or leave it out."
        )

    named |= _outputs_of([runs[folder] for folder in named & runs.keys()], store)
    of_freed_runs, suffixes_in_use = _outputs_of(freed.values(), store), _suffixes_in_use(kept.values())
    for folder in outputs:
        if folder in needed or (folder not in named and folder.suffix in suffixes_in_use):
            continue
        if folder not in named and (reason := _why_spared(folder, in_backups, is_of_freed_run=folder in of_freed_runs)):
            garbage.spared[folder] = reason
        else:
            garbage.folders[folder] = _users_files_in_output(folder)
    for files in garbage.folders.values():
        files[:] = [file for file in files if file_digest(file) not in in_backups]
    leftovers = [*workspace.home.glob(".restoring-*"), *workspace.home.glob(".backing-up-*")]
    garbage.folders |= {folder: [] for folder in leftovers}
    return garbage


def _folder_named(name: str, folders: list[Path], workspace: Workspace) -> Path:
    run = find_run(workspace.runs, name)
    own_name = run.name if run and run.alias == name else name  # A copied folder's record names the original.
    meant = {workspace.runs / own_name, workspace.home / name, Path(name).expanduser().resolve()}
    if not (folder := next((each for each in folders if each in meant or each.resolve() in meant), None)):
        raise UserError(
            f"{name} is neither a run nor an output in {workspace.home}. `bert-pipeline gc` lists the names."
        )
    return folder


def _is_unfinished(record: RunRecord, store: Store) -> bool:
    """Tells whether the run may be continued. An abandoned run may, if it has checkpoints."""
    if record.status in (RunStatus.UNFINISHED, RunStatus.STOPPED):
        return True
    return bool(record.training and not record.has_model and checkpoints_in(store.checkpoints(record.training)))


def _result_digests(record: RunRecord, store: Store) -> set[str]:
    """Returns the digests of the files of a run's model and scores."""
    folders = [store.folder(kind, key) for kind, key in record.outputs.items() if kind in RESULT_KINDS]
    return {entry.sha256 for manifest in filter(None, map(Manifest.last_written, folders)) for entry in manifest.files}


def _backed_up_digests(workspace: Workspace, record: RunRecord) -> set[str]:
    """Returns the digests of the files that a run's finished backups hold, at its URL or in the workspace."""
    digests = set()
    for url in filter(None, [record.settings.get("backup", {}).get("url"), str(workspace.backups)]):
        try:
            destination = open_destination(url)
            for place in used_places(destination, record.name):
                manifest = manifest_at(destination, f"{place}/{MANIFEST}")
                for entry in manifest.files if manifest else []:
                    is_result = part_of(entry.path) in RESULT_KINDS  # Checkpoints are too large to read.
                    if destination.holds(f"{place}/{entry.location}", entry, read=is_result):
                        digests.add(entry.sha256)
        except (PipelineError, OSError) as failure:
            warn(f"{failure} So {record.name} is taken to have no backup there.")
    return digests


def _suffixes_in_use(kept: Iterable[RunRecord]) -> set[str]:
    """Returns the suffixes of the half-built folders to keep. No record names them, so any may be in use."""
    broken_off = [record for record in kept if record.status is RunStatus.UNFINISHED]
    suffixes = {".partial"} if broken_off else set()
    if any("balance" in record.outputs and not (record.training or record.has_model) for record in broken_off):
        suffixes.add(".checkpoints")
    return suffixes


def _why_spared(folder: Path, in_backups: set[str], *, is_of_freed_run: bool) -> str | None:
    if folder.suffix == ".partial":
        return None
    if folder.parent.name == "evaluate" and (folder / KEPT_MODELS).is_dir():
        # A baseline's or a rival's models get no card, since nobody is told of them. They go with their run.
        is_by_product = is_of_freed_run and not any(folder.glob(f"{KEPT_MODELS}/*/{MODEL_CARD}"))
        manifest = Manifest.last_written(folder)
        is_backed_up = manifest and {entry.sha256 for entry in manifest.files} <= in_backups
        return None if is_by_product or is_backed_up else KEPT_MODEL
    is_model = folder.parent.name == "train" and (checkpoints_in(folder) or (folder / "model").is_dir())
    return IN_NO_BACKUP if is_model and not is_of_freed_run else None


def _users_files_in_output(folder: Path) -> list[Path]:
    if folder.suffix == ".partial":
        return []
    if folder.suffix == ".checkpoints":
        checkpoints = checkpoints_in(folder)
        others = [path for path in folder.glob("[!.]*") if path not in checkpoints and path.suffix != ".partial"]
        files = [file for path in others for file in (files_under(path) if path.is_dir() else [path])]
        return files + [file for checkpoint in checkpoints for file in users_files(checkpoint)]
    if folder.parent.name == "train" and not Manifest.last_written(folder):
        return files_under(folder)  # With no manifest, only what a backup holds is known to be ours.
    return users_files(folder)


def _users_files_in_run(folder: Path) -> list[Path]:
    ours = {*(folder / name for name in RUN_FILES), *folder.glob("logs/*.log")}
    return [file for file in files_under(folder) if file not in ours]


def _outputs_of(records: Iterable[RunRecord], store: Store) -> set[Path]:
    """Returns the folders of the runs' outputs and checkpoints, and of the models that they started from."""
    folders = set()
    for record in records:
        folders |= {store.folder(name.partition("-")[0], key) for name, key in record.outputs.items()}
        folders |= {store.checkpoints(key) for key in (record.training, record.outputs.get("train")) if key}
        if start := record.pins.get("start_from"):
            folders.update(Path(start).parents)
    return folders


def _parts_of(records: Collection[RunRecord], store: Store) -> set[Path]:
    """Returns the parts of the runs' corpora. Their inputs' digests lead from sources to text, and on to token ids."""
    keys = [record.outputs.get("tokenizer") for record in records if record.pins.get("files")]
    may_be_any = None in keys  # A run that has no tokenizer yet may come to use any of them.
    tokenizers = {
        each.digest() for each in outputs_in(store.root / "tokenizer") if may_be_any or each.manifest.key in keys
    }
    digests = {identity for record in records for identity in record.pins.get("files", {}).values()}
    needed, bundled = set(), defaultdict[str, set[str]](set)
    for kind in PARTS:
        for output in sorted(outputs_in(store.root / kind), key=lambda each: each.manifest.created, reverse=True):
            inputs = output.manifest.inputs
            if kind == "text" and len(files := set(inputs.values())) > 1:
                # A bundle of small files is outdated once one of them is gone, or newer bundles have them all.
                read_alike = bundled[json_digest(output.manifest.settings.get("options"))]
                if not files <= digests or files <= read_alike:
                    continue
                read_alike |= files
            if digests.intersection(inputs.values()) and (kind != "tokens" or inputs["tokenizer"] in tokenizers):
                needed.add(output.folder)
                digests.update(entry.sha256 for entry in output.manifest.files)
    return needed
