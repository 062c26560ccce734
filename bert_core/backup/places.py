"""Names the folders, or places, that one run's backups take: `<run>`, `<run>-2` and so on.

A finished run claims a folder by being the first to put its `train/manifest.json` there. From then on, a run that is
still training neither writes nor deletes there.

The two cannot miss each other. The training run lists in its index what it will delete, and then looks for a claim.
The finished run makes its claim, and then reads that index.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count, takewhile

from bert_core.backup.destinations import Destination
from bert_core.storage.manifest import MANIFEST, Manifest

CLAIM = f"train/{MANIFEST}"
UNFINISHED_MANIFEST = "unfinished.json"
FINISHED_KIND, UNFINISHED_KIND = "backup", "unfinished-backup"


def places_of(run: str) -> Iterator[str]:
    return (run if number == 1 else f"{run}-{number}" for number in count(1))


def used_places(destination: Destination, run: str) -> list[str]:
    def is_used(place: str) -> bool:
        return is_claimed(destination, place) or destination.read(f"{place}/{UNFINISHED_MANIFEST}") is not None

    return list(takewhile(is_used, places_of(run)))


def is_claimed(destination: Destination, place: str) -> bool:
    return any(destination.read(f"{place}/{name}") is not None for name in (MANIFEST, CLAIM))


def manifest_at(destination: Destination, name: str) -> Manifest | None:
    """Returns None if the manifest is absent or damaged."""
    with suppress(ValueError):
        return Manifest.parse(destination.read(name) or b"", f"{destination.url}/{name}")
    return None
