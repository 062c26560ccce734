"""Copies a run to `<destination>/<run>/`: what is missing first, and the manifest last."""

from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch

from pydantic import BaseModel

from bert_core.backup.checkpoint_index import CheckpointIndex
from bert_core.backup.destinations import Destination, write
from bert_core.backup.file_transfer import CHECKPOINTS, Item, by_part, items_of, with_progress
from bert_core.backup.mirror import Mirror
from bert_core.backup.places import CLAIM, FINISHED_KIND, is_claimed, manifest_at, places_of, used_places
from bert_core.errors import TransientError
from bert_core.files import files_under
from bert_core.hub import MODEL_CARD
from bert_core.storage.copier import in_parallel
from bert_core.storage.kept_models import KEPT_MODELS
from bert_core.storage.kinds import IRREPLACEABLE
from bert_core.storage.manifest import MANIFEST, FileEntry, Manifest
from bert_core.storage.record import RECORD, STATUS_MARKER, RunRecord, checkpoints_in
from bert_core.storage.store import Output
from bert_core.workspace import Workspace

CARDS = {"train": f"model/{MODEL_CARD}", "evaluate": f"{KEPT_MODELS}/*/{MODEL_CARD}"}
"""The models' cards lie at these places in the outputs, and are in no output's manifest."""
TRIES = 3
"""A backup starts again if another writer changes its folder meanwhile."""


class SavedBackup(BaseModel, frozen=True):
    url: str
    """The folder that holds this run's backup."""
    changed: bool
    files: dict[str, int]
    """The size of each file in the backup, by its path."""
    uploaded: list[str]


def back_up(workspace: Workspace, run: str, destination: Destination) -> SavedBackup:
    """Returns only once the backup's manifest, and every file that it lists, are there."""
    record = RunRecord.read(workspace.runs / run)
    items = _items(workspace, record)
    for _ in range(TRIES):
        if saved := _try_backing_up(destination, record, items):
            return saved
    raise TransientError(f"Another writer keeps changing the backup of {run} in {destination.url}.")


def _try_backing_up(destination: Destination, record: RunRecord, items: list[Item]) -> SavedBackup | None:
    """Returns None if another writer got in the way."""
    place, stored, is_new = _claim_place(destination, record.name, items)
    had_manifest = stored is not None or destination.read(f"{place}/{MANIFEST}") is not None
    listed = stored.files if stored else []
    reusable = [entry for entry in listed if entry.path != RECORD or _has_alias(destination, place, entry, record)]
    sent = _send(destination, place, items, reusable)
    files = [entry for entry, _ in sent]
    files += _still_whole(destination, place, listed, but=files)
    uploaded = [entry.path for entry, was_sent in sent if was_sent or (is_new and entry.path == CLAIM)]

    changed = bool(uploaded) or _listing(files) != _listing(listed)
    if changed:
        manifest = Manifest(kind=FINISHED_KIND, version=1, key=record.name, files=files)
        if not write(destination, f"{place}/{MANIFEST}", manifest.to_json(), may_replace=had_manifest):
            return None
    _clear_unfinished(destination, record, place, files)
    if changed and not all(destination.holds(f"{place}/{entry.location}", entry) for entry in files):
        return None
    sizes = {entry.path: entry.size for entry in files}
    return SavedBackup(url=f"{destination.url}/{place}", changed=changed, files=sizes, uploaded=uploaded)


def _items(workspace: Workspace, record: RunRecord) -> list[Item]:
    run_folder, keys = workspace.runs / record.name, record.outputs
    outputs = {kind: workspace.store.get(kind, keys[kind]) for kind in IRREPLACEABLE if kind in keys}
    checkpoints = workspace.store.checkpoints(record.training or keys["train"])
    if mirror := Mirror.of(checkpoints, workspace.store):
        mirror.pull("step-")
    for folder in reversed(checkpoints_in(checkpoints)):
        if checkpoint := Output.find(folder):
            outputs[f"{CHECKPOINTS}/{folder.name}"] = checkpoint

    items = [
        Item(file, FileEntry.of(file, file.relative_to(run_folder).as_posix()))
        for file in files_under(run_folder)
        if file.name != STATUS_MARKER and not file.name.startswith(".")
    ]
    for kind, pattern in CARDS.items():
        for card in outputs[kind].folder.glob(pattern) if kind in outputs else []:
            items.append(Item(card, FileEntry.of(card, f"{kind}/{card.relative_to(outputs[kind].folder)}")))
    return items + items_of(outputs)


def _claim_place(destination: Destination, run: str, items: list[Item]) -> tuple[str, Manifest | None, bool]:
    """Returns the first folder that is free or has these outputs, its manifest, and whether it was claimed now."""
    ours = _contents(item.entry for item in items if item.output)
    claim = next(item for item in items if item.entry.path == CLAIM)
    assert claim.output
    for place in places_of(run):
        if stored := manifest_at(destination, f"{place}/{MANIFEST}"):
            theirs = _contents(stored.files)
            if "train" in theirs and all(ours[part] == theirs[part] for part in ours.keys() & theirs.keys()):
                return place, stored, False
        elif not is_claimed(destination, place) and claim.upload(destination, f"{place}/{CLAIM}"):
            return place, None, True
        elif (owner := manifest_at(destination, f"{place}/{CLAIM}")) and (
            _listing(owner.files) == _listing(claim.output.manifest.files)
        ):
            return place, None, False
    raise AssertionError("the folders' names have no end")


def _has_alias(destination: Destination, place: str, stored: FileEntry, record: RunRecord) -> bool:
    """Tells whether the backed-up record has the run's `--name`. No other change makes it worth sending again."""
    if not record.alias:
        return True
    with suppress(ValueError):
        return RunRecord.model_validate_json(destination.read(f"{place}/{stored.location}") or "").alias == record.alias
    return False


def _send(
    destination: Destination, place: str, items: list[Item], listed: list[FileEntry]
) -> list[tuple[FileEntry, bool]]:
    """Returns each item's entry for the manifest, and whether the item had to be uploaded."""
    stored = {entry.path: entry for entry in listed}
    being_deleted = CheckpointIndex(destination, place).being_deleted

    def send(item: Item) -> tuple[FileEntry, bool]:
        path, owned = item.entry.path, None
        # A record or report that differs in its status, paths or worker counts stays as it was first backed up.
        earlier = stored.get(path)
        if earlier and destination.holds(f"{place}/{earlier.location}", earlier):
            return earlier, False
        if earlier and earlier.sha256 == item.entry.sha256:
            owned = earlier.location
        elif path.startswith("train/") and path != CLAIM and not _is_card(path):  # The claim lists these bytes.
            owned = path
        return item.send(destination, place, owned=owned, avoided=being_deleted)

    return list(with_progress("Backing up", [item.entry for item in items], in_parallel(send, items)))


def _still_whole(
    destination: Destination, place: str, listed: list[FileEntry], but: list[FileEntry]
) -> list[FileEntry]:
    """Returns what the backup has whole and this workspace lacks, such as another machine's logs."""
    ours = by_part(but)
    return [
        entry
        for part, entries in by_part(listed).items()
        if part not in ours and all(destination.holds(f"{place}/{each.location}", each) for each in entries)
        for entry in entries
    ]


def _clear_unfinished(destination: Destination, record: RunRecord, place: str, files: list[FileEntry]) -> None:
    """Deletes the backup made during training, in `place` and in any other place whose newest checkpoint is ours."""
    finished = manifest_at(destination, f"{place}/{MANIFEST}")  # Another writer may have added to it.
    CheckpointIndex(destination, place).clear(but=[*files, *(finished.files if finished else [])])
    ours = _contents(files)
    for other in reversed(used_places(destination, record.name)):
        if other == place or is_claimed(destination, other):
            continue
        theirs = _contents((index := CheckpointIndex(destination, other, record)).files)
        newest = max((part for part in theirs if part.startswith(CHECKPOINTS)), default=None)
        if newest and theirs[newest] == ours.get(newest):
            index.commit([])
            if not is_claimed(destination, other):
                index.clear()


def _listing(entries: Iterable[FileEntry]) -> dict[str, str]:
    return {entry.location: entry.sha256 for entry in entries}


def _contents(entries: Iterable[FileEntry]) -> dict[str, dict[str, str]]:
    """Returns each part's digests, without its manifest and the cards, which differ between equal outputs."""
    return {
        part: {entry.path: entry.sha256 for entry in files if entry.path != f"{part}/{MANIFEST}"}
        for part, files in by_part(entry for entry in entries if not _is_card(entry.path)).items()
    }


def _is_card(path: str) -> bool:
    return any(fnmatch(path, f"{kind}/{pattern}") for kind, pattern in CARDS.items())
