"""Brings a backed-up run into the workspace. Each output and checkpoint is verified before it is moved in."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import tenacity
from pydantic import TypeAdapter

from bert_core.backup.destinations import Destination, open_destination
from bert_core.backup.file_transfer import CHECKPOINTS, download_verified, with_progress
from bert_core.backup.find_backup import UnusableBackup, find_backup, read_unfinished
from bert_core.backup.places import UNFINISHED_KIND, used_places
from bert_core.errors import DamagedOutput, TransientError, UserError
from bert_core.events import say, warn
from bert_core.files import file_digest, files_under, locked, replacing, write_text
from bert_core.settings.value_types import Name
from bert_core.storage.copier import in_parallel
from bert_core.storage.kept_models import kept_models
from bert_core.storage.kinds import IRREPLACEABLE
from bert_core.storage.manifest import MANIFEST, FileEntry, Manifest
from bert_core.storage.record import RECORD, RunRecord, checkpoints_in
from bert_core.storage.recorder import RunRecorder
from bert_core.storage.set_aside import contents_of, set_aside
from bert_core.storage.store import Output, discard
from bert_core.workspace import Workspace

RETRY_DELAYS = [1, 5, 25, 60]
_with_retries = tenacity.retry(
    retry=tenacity.retry_if_exception_type(TransientError),
    wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_DELAYS)),
    stop=tenacity.stop_after_attempt(len(RETRY_DELAYS) + 1),
    before_sleep=lambda at: warn(f"{at.outcome and at.outcome.exception()} Trying again in {at.upcoming_sleep:.0f} s."),
    reraise=True,
)
_NAME = TypeAdapter[str](Name)


class Restored(NamedTuple):
    run: str
    model: Path | None
    """The model's folder, or None if the run was still training."""
    step: int | None
    """The step of the newest whole checkpoint."""
    damaged: dict[str, str]
    """What is wrong with each file that was left out, by its path in the backup."""
    fine_tuned: dict[str, Path]
    """The folder of the model that was fine-tuned on each task."""


def restore(workspace: Workspace, url: str) -> Restored:
    """Restores the backup at `url`, or the newest one if `url` holds several.

    If the model of a finished backup is damaged, the rest is restored, and then UserError is raised.
    """
    source, manifest = _with_retries(lambda: find_backup(open_destination(url)))()
    return _restore(workspace, source, manifest)


def restore_if_unfinished(workspace: Workspace, destination: Destination, run: str) -> None:
    """Restores the run's checkpoints if another machine has trained it further. Ours would otherwise replace them."""
    for place in used_places(destination, run):
        if destination.read(f"{place}/{MANIFEST}") is not None:
            continue
        source = open_destination(f"{destination.url}/{place}")
        try:
            manifest = read_unfinished(source, "")
            if manifest and _is_ahead(manifest, workspace, source):
                step = _restore(workspace, source, manifest, keep_remains=False).step
                say(f"Restored this run's checkpoint of step {step:,} from {source.url}")
        except UnusableBackup as damage:
            warn(f"{damage} The run goes on without that backup.")


def _is_ahead(unfinished: Manifest, workspace: Workspace, source: Destination) -> bool:
    key = str(_unfinished_record(unfinished, source).training)
    theirs = max(entry.path.split("/")[1] for entry in unfinished.files if entry.path.startswith(f"{CHECKPOINTS}/"))
    return all(ours.name < theirs for ours in checkpoints_in(workspace.store.checkpoints(key)))


def _restore(workspace: Workspace, source: Destination, manifest: Manifest, *, keep_remains: bool = True) -> Restored:
    """With `keep_remains`, the sound files of a damaged output or checkpoint are set aside for the user."""
    is_finished = manifest.kind != UNFINISHED_KIND
    record = None if is_finished else _unfinished_record(manifest, source)
    with tempfile.TemporaryDirectory(prefix=".restoring-", dir=workspace.home) as name:
        scratch = Path(name, "from", "backup")  # What is set aside is named after these two folders.
        damaged = _download(source, manifest.files, scratch)
        damage_report = f"The backup at {source.url} is damaged: {'; '.join(damaged.values())}."
        record = record or RunRecord.find(scratch)
        run = record.name if record else _checked_name(manifest.key, source)
        _drop_damaged_logs(scratch / "train", damaged)
        outputs = {kind: output for kind in IRREPLACEABLE if (output := Output.find(scratch / kind))}
        checkpoints = list(filter(None, map(Output.find, checkpoints_in(scratch / CHECKPOINTS))))
        keys = {kind: _checked_name(output.manifest.key, source) for kind, output in outputs.items()}

        for kind, output in outputs.items():
            _move_into_store(workspace, output, workspace.store.folder(kind, keys[kind]))
        recorded_key = (record.training or record.outputs.get("train")) if record else None
        for checkpoint in checkpoints:
            key = recorded_key or _checked_name(checkpoint.manifest.inputs.get("train") or keys.get("train"), source)
            _move_into_store(workspace, checkpoint, workspace.store.checkpoints(key) / checkpoint.folder.name)
        remains = [file for part in (*IRREPLACEABLE, CHECKPOINTS) for file in files_under(scratch / part)]
        if keep_remains:
            set_aside(workspace.home, scratch, remains, "Some sound files belong to a damaged part of the backup.")
        if "train" not in outputs and not checkpoints:
            cause = damage_report if damaged else f"{source.url} is incomplete."
            raise UnusableBackup(f"{cause} No model or checkpoint is whole.")
        earlier = RunRecord.find(workspace.runs / run)
        _copy_run_folder(workspace, scratch, run, but=remains)

    if record := RunRecord.find(workspace.runs / run) or record:
        if earlier and earlier.alias:  # A name that was given in this workspace stays.
            record.alias = earlier.alias
        RunRecorder(workspace.runs, record).note_restored(has_model="train" in outputs)
    step = checkpoints[0].counters.get("step") if checkpoints else None
    if is_finished and "train" not in outputs:
        raise UserError(
            f"{damage_report} So its model is not restored, but its whole checkpoints are. "
            f"The run's own command makes the model again from {checkpoints[0].folder.name}."
        )
    if damaged:
        warn(f"{damage_report} All that is whole is restored.")
    model = workspace.store.folder("train", keys["train"]) / "model" if is_finished else None
    scores = Output.find(workspace.store.folder("evaluate", keys["evaluate"])) if "evaluate" in keys else None
    return Restored(run, model, step, damaged, kept_models(scores) if scores else {})


def _unfinished_record(manifest: Manifest, source: Destination) -> RunRecord:
    with suppress(ValueError, KeyError):
        return RunRecord.parse(manifest.counters["record"], source.url)
    raise UnusableBackup(f"The backup at {source.url} is damaged: its record cannot be read.")


def _checked_name(name: object, source: Destination) -> str:
    with suppress(ValueError):
        return _NAME.validate_python(name)
    raise UnusableBackup(f"The backup at {source.url} is damaged: {name!r} is no name for a run or an output.")


def _download(source: Destination, entries: list[FileEntry], scratch: Path) -> dict[str, str]:
    """Leaves only sound files in `scratch`, and returns what is wrong with the others."""

    def fetch(entry: FileEntry) -> str | None:
        try:
            return _with_retries(download_verified)(source, scratch, entry)
        except UserError as refusal:
            return f"{entry.path} cannot be read ({str(refusal).rstrip('.')})"

    outcomes = with_progress("Restoring", entries, in_parallel(fetch, entries))
    damaged = {entry.path: damage for entry, damage in zip(entries, outcomes, strict=True) if damage}
    sound = {entry.sha256: entry.path for entry in entries if entry.path not in damaged}
    for entry in entries:  # Some files have twins: every checkpoint has a copy of the tokenizer, for example.
        if entry.path in damaged and entry.sha256 in sound:
            shutil.copyfile(scratch / sound[entry.sha256], scratch / entry.path)
            entry.stamp(scratch / entry.path)
            warn(f"In {source.url}, {damaged.pop(entry.path)}. Its copy {sound[entry.sha256]} is used.")
    return damaged


def _drop_damaged_logs(trained: Path, damaged: dict[str, str]) -> None:
    """Takes damaged curves and logs out of the output's manifest. Later stages' keys hash only `model/`."""
    if not (manifest := Manifest.find(trained / MANIFEST)):
        return
    files = [each for each in manifest.files if each.path.startswith("model/") or f"train/{each.path}" not in damaged]
    if files != manifest.files:
        write_text(trained / MANIFEST, manifest.model_copy(update={"files": files}).to_json())


def _move_into_store(workspace: Workspace, restored: Output, target: Path) -> None:
    """If `target` holds an equal output, that stays, with the user's files in it. Any other is set aside."""
    with locked(target):
        if _has_all_of(target, restored):
            for file in files_under(restored.folder):
                if not (there := target / file.relative_to(restored.folder)).exists():
                    _copy(file, there)
            shutil.rmtree(restored.folder)
            return
        copies = {file: restored.folder / file.relative_to(target) for file in contents_of(target)}
        if not all(copy.is_file() and file_digest(copy) == file_digest(file) for file, copy in copies.items()):
            set_aside(workspace.home, target, files_under(target), f"{target} differs from the backup.")
        discard(target)
        shutil.move(restored.folder, target)


def _has_all_of(folder: Path, restored: Output) -> bool:
    with suppress(DamagedOutput):
        (existing := Output.open(folder)).verify()
        digests = {entry.path: entry.sha256 for entry in existing.manifest.files}
        return all(digests.get(entry.path) == entry.sha256 for entry in restored.manifest.files)
    return False


def _copy_run_folder(workspace: Workspace, scratch: Path, run: str, but: list[Path]) -> None:
    folder = workspace.runs / run
    files = {file: folder / file.relative_to(scratch) for file in files_under(scratch) if file not in but}
    differing = [there for file, there in files.items() if there.is_file() and _content(there) != _content(file)]
    set_aside(workspace.home, folder, differing, f"{folder} differs from the backup.")
    for file, there in files.items():
        _copy(file, there)


def _content(file: Path) -> object:
    """Returns what two copies of a file are compared by. A record's status and alias change after its backup."""
    if file.name == RECORD and (record := RunRecord.find(file.parent)):
        return record.model_dump(exclude={"status", "alias"})
    return file_digest(file)


def _copy(file: Path, target: Path) -> None:
    with replacing(target) as temporary:
        shutil.copy2(file, temporary)
