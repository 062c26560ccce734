"""Finds every file of a local corpus that cannot be read, before a run does any work.

A small file is read whole, and a large one only at its start. A file that has passed is not opened again until it or
the settings change.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bert_core.errors import Problems, UserError
from bert_core.files import json_digest, write_json
from bert_core.settings import Settings
from corpus.readers import VERSION, read_documents
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from corpus.readers.skimming import FILE_CHARACTERS, skim

MEMORY = "readable.json"
TOTAL_CHARACTERS = 4 << 20
"""The files share this much reading equally."""
TOTAL_UNPACKED_BYTES, FILE_UNPACKED_BYTES = 32 << 20, 1 << 20
"""A file within its share of the first size, or within the second, is unpacked to its end, which may be cut off."""
FEWEST_IN_GROUP = 4


class _Passed(NamedTuple):
    stamp: str
    documents: int | None
    """It is None if the file was not read to its end."""
    has_text: bool = False
    """This is looked into only until one file has some."""


def require_readable(files: Mapping[Path, bool], settings: Settings, folder: Path, *, needs_text: bool) -> None:
    """Each file comes with whether it is `among_many`. What has passed is remembered in `folder`."""
    remembered, passed, faults = _read_memory(folder / MEMORY), dict[Path, _Passed](), dict[Path, list[str]]()
    wanted = settings.corpus.max_documents
    options = ReadOptions.of(settings.corpus, "").model_copy(update={"finds_queries": settings.trains_embedder})
    way = json_digest([VERSION, options.model_dump()])

    def options_of(path: Path) -> ReadOptions:
        return options.for_file(path.name).model_copy(update={"among_many": files[path]})

    for path, among_many in files.items():
        status, problems = path.stat(), Problems()
        stamp = json_digest([way, wanted, among_many, status.st_size, status.st_mtime_ns, status.st_ctime_ns])[:16]
        if not (known := remembered.get(str(path))) or known.stamp != stamp:
            known = _Passed(stamp, None)
            with problems.noted():
                known = _Passed(stamp, _skim(path, options_of(path), len(files), wanted, problems))
        if problems.found:
            faults[path] = list(problems.found)
            continue
        passed[path] = known
        # Files beyond `max_documents` are never read, and after a large one it is not known whether any will be.
        if wanted and not (wanted := 0 if known.documents is None else wanted - known.documents):
            break

    is_empty = needs_text and not faults and not any(known.has_text for known in passed.values())
    if is_empty and (with_text := next((path for path in files if _has_text(path, options_of(path))), None)):
        is_empty = False
        passed |= {with_text: passed[with_text]._replace(has_text=True)} if with_text in passed else {}
    _remember(folder / MEMORY, remembered, passed)
    _raise_grouped(faults)
    if is_empty:
        raise UserError(f"The corpus is empty: no text in {', '.join(settings.corpus.sources)}. Check --corpus.")


def _skim(path: Path, options: ReadOptions, files: int, wanted: int | None, problems: Problems) -> int | None:
    """Returns how many of the wanted documents the file has, or None if it was not read far enough to tell."""
    characters, documents = max(FILE_CHARACTERS, TOTAL_CHARACTERS // files), 0
    with path.open("rb") as stream:
        file = TextFile(stream, str(path), options.model_copy(update={"filter_junk": False, "filter_language": False}))
        for size in islice(skim(file, problems), wanted):
            documents += 1
            if characters < 0:
                break
            characters -= size
        else:
            return documents
        if not wanted and path.stat().st_size <= max(FILE_UNPACKED_BYTES, TOTAL_UNPACKED_BYTES // files):
            for _ in file.byte_chunks():
                pass
    return None


def _has_text(path: Path, options: ReadOptions) -> bool:
    with path.open("rb") as stream:
        return any(read_documents(TextFile(stream, str(path), options)))


def _read_memory(file: Path) -> dict[str, _Passed]:
    with suppress(OSError, ValueError, TypeError):
        return {name: _Passed(*values) for name, values in dict(json.loads(file.read_bytes())).items()}
    return {}


def _remember(file: Path, remembered: dict[str, _Passed], passed: dict[Path, _Passed]) -> None:
    """Two runs may write at once. What one of them loses is only looked at again."""
    if learned := {str(path): known for path, known in passed.items() if remembered.get(str(path)) != known}:
        with suppress(OSError):
            file.parent.mkdir(exist_ok=True)  # A request that is refused does not make a workspace.
            write_json(file, {name: known for name, known in remembered.items() if Path(name).exists()} | learned)


def _raise_grouped(faults: dict[Path, list[str]]) -> None:
    """Raises one problem for each fault. Many files with the same fault make one problem, which names them all."""
    places: defaultdict[str, list[str]] = defaultdict(list)
    problems = Problems()
    for path, messages in faults.items():
        for message in messages:
            place = re.match(rf"{re.escape(str(path))}.*?(?=: )|", message)[0]  # type: ignore[index]
            places[message.removeprefix(place)].append(place)
    for cause, found in places.items():
        group = "\n    ".join([f"{len(found):,} files have the same fault{cause}", *found])
        for message in [group] if len(found) >= FEWEST_IN_GROUP else [place + cause for place in found]:
            with problems.noted():
                raise UserError(message)
    problems.raise_any()
