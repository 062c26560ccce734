"""Tells whether a run's results could be got back from a backup."""

from bert_core.backup.destinations import open_destination
from bert_core.backup.items import part_of
from bert_core.backup.places import manifest_at, used_places
from bert_core.errors import PipelineError
from bert_core.events import warn
from bert_core.storage.kinds import RESULT_KINDS
from bert_core.storage.manifest import MANIFEST
from bert_core.storage.record import RunRecord
from bert_core.workspace import Workspace


def backed_up_digests(workspace: Workspace, record: RunRecord) -> set[str]:
    """Returns the SHA-256 of each file that the run's finished backups hold, at its URL or in the workspace."""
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
