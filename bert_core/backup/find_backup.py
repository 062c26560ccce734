"""Finds the backup that the URL given to `restore` refers to."""

from contextlib import suppress

from bert_core.backup.destinations import Destination, open_destination
from bert_core.backup.file_transfer import CHECKPOINTS, entries_from_manifest, entry_as_stored
from bert_core.backup.places import CLAIM, FINISHED_KIND, UNFINISHED_KIND, UNFINISHED_MANIFEST
from bert_core.errors import UserError
from bert_core.events import say, warn
from bert_core.storage.kinds import IRREPLACEABLE
from bert_core.storage.manifest import MANIFEST, Manifest
from bert_core.storage.record import RECORD


class UnusableBackup(UserError):
    """A backup exists, but holds neither a model nor a checkpoint that can be used."""


def find_backup(place: Destination) -> tuple[Destination, Manifest]:
    """Returns the folder and the manifest of the backup at `place`, or else of the newest one in its subfolders."""
    refusals: list[UserError] = []
    manifest = _usable_manifest(place, "", refusals)
    if not manifest and refusals and (manifest := _rebuilt_manifest(place)):
        warn(f"{refusals.pop(0)} So the outputs' own manifests are used, and the checkpoints and reports are left out.")
    if manifest:
        found = {"": manifest}
    else:
        found = {name: each for name in place.folders() if (each := _usable_manifest(place, f"{name}/", refusals))}
    if not found:
        none = f"There is no finished backup at {place.url}, and no checkpoint. Give the URL that the run printed."
        raise UserError(" ".join([*map(str, refusals[:3]), none]))
    for refusal in refusals:
        warn(f"{refusal} It is passed over.")
    newest = max(found, key=lambda name: found[name].created.timestamp())
    if len(found) > 1:
        say(f"{place.url} holds {len(found)} runs. Restoring the newest, {newest}; add a run's name to take another.")
    return open_destination(f"{place.url}/{newest}") if newest else place, found[newest]


def _rebuilt_manifest(place: Destination) -> Manifest | None:
    """Returns a stand-in for a backup's damaged manifest, made from the manifests of the outputs in it."""
    files = [entry for kind in IRREPLACEABLE for entry in entries_from_manifest(place, kind)]
    if not any(entry.path == CLAIM for entry in files):
        return None
    key = place.url.rpartition("/")[2]
    return Manifest(kind=FINISHED_KIND, version=1, key=key, files=[entry_as_stored(place, RECORD), *files])


def read_unfinished(place: Destination, folder: str) -> Manifest | None:
    """Returns the index of a backup that was made during training, if there is one and it lists a checkpoint."""
    manifest = _read(place, folder + UNFINISHED_MANIFEST, UNFINISHED_KIND)
    return manifest if manifest and any(entry.path.startswith(f"{CHECKPOINTS}/") for entry in manifest.files) else None


def _usable_manifest(place: Destination, folder: str, refusals: list[UserError]) -> Manifest | None:
    """Returns a finished backup's manifest, or else an unfinished one's index. Errors are added to `refusals`."""
    try:
        finished = _read(place, folder + MANIFEST, FINISHED_KIND)
        if finished and any(entry.path == RECORD for entry in finished.files):
            return finished
    except UserError as refusal:
        refusals.append(refusal)
    try:
        return read_unfinished(place, folder)
    except UserError as refusal:
        refusals.append(refusal)
    return None


def _read(place: Destination, name: str, kind: str) -> Manifest | None:
    if (data := place.read(name)) is None:
        return None
    with suppress(ValueError):
        if (manifest := Manifest.parse(data, f"{place.url}/{name}")).kind == kind:
            return manifest
    raise UnusableBackup(f"{place.url}/{name} is no backup's manifest, is damaged, or names a file outside its backup.")
