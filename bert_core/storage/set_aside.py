"""Moves files that the user made or edited to `set-aside/` in the workspace, instead of deleting them."""

import shutil
import tempfile
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

from bert_core.events import warn
from bert_core.files import files_under
from bert_core.storage.manifest import DAMAGED_MANIFEST, MANIFEST, Manifest

SET_ASIDE = "set-aside"


def set_aside(home: Path, folder: Path, files: Collection[Path], why: str) -> None:
    """Moves `files` out of `folder`, keeping their paths, and tells the user where they went. `why` is a sentence."""
    if not files:
        return
    (home / SET_ASIDE).mkdir(exist_ok=True)
    prefix = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{folder.parent.name}-{folder.name}-"
    aside = Path(tempfile.mkdtemp(prefix=prefix, dir=home / SET_ASIDE))
    names = sorted(file.relative_to(folder).as_posix() for file in files)
    for name in sorted(names, key=lambda name: name != MANIFEST):  # What is left must not claim to be whole.
        (aside / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, aside / name)
    warn(f"{why} Moved to {aside}: {', '.join(names) if len(names) <= 3 else f'{len(names)} files'}.")


def users_files(output: Path) -> list[Path]:
    """Lists the files that the user added to an output or edited there. The list is empty if it has no manifest."""
    if not (manifest := Manifest.last_written(output)):
        return []
    listed = {output / entry.path: entry for entry in manifest.files}
    return [file for file in contents_of(output) if file not in listed or listed[file].damage(file)]


def contents_of(output: Path) -> list[Path]:
    """Lists an output's files, except its manifest."""
    return [file for file in files_under(output) if file not in (output / MANIFEST, output / DAMAGED_MANIFEST)]
