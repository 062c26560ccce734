"""Lists the files that a path, a folder or a glob on this machine stands for."""

import errno
import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from bert_core.errors import Problems, UserError
from bert_core.events import warn
from bert_core.workspace import Workspace
from corpus.readers.files.decoding import UNDECODED
from corpus.sources.folder_contents import corpus_names, is_data_set
from corpus.sources.splits import is_evaluation_file, mentions_evaluation

_NOT_TEXT = re.compile(
    r"\..*|__MACOSX|Thumbs\.db|desktop\.ini|~\$.*|_SUCCESS|_(common_)?metadata|.*-multistream-index.*|"
    r"dumpstatus\.json|.*(md5|sha\d+)sums(\.txt)?|dataset_(infos?|dict)\.json|cache-[0-9a-f]{8}\w*\.arrow",
    re.IGNORECASE,
)
"""Operating systems and tools leave files with these names beside the text."""
LINKS = ".links"
DATA_SET_DEPTH = 3
"""A data set's files are taken to lie at most this many folders below its card."""


def is_stray(name: str) -> bool:
    return bool(_NOT_TEXT.fullmatch(name))


def list_files(source: str) -> list[Path]:
    """Returns each file once, however many links lead to it."""
    files = files_that_open(source, problems := Problems(), warns=True)
    problems.raise_any()
    return files


def files_that_open(source: str, problems: Problems, *, warns: bool = False) -> list[Path]:
    """Lists the source's files, except for those that cannot be opened, which it notes in `problems`."""
    path = Path(source.removeprefix("file://")).expanduser().absolute()
    listing = _Listing(keeps_evaluation=False)
    files = listing.files_at(path)
    if listing.evaluation_splits:
        everything = _Listing(keeps_evaluation=True).files_at(path)
        left_out = sorted(set(everything) - set(files))
        if left_out and files and warns:
            warn(f"Files left out as a data set's evaluation splits: {len(left_out):,}, such as {left_out[0]}.")
        if left_out and not files and not _names_evaluation(path):
            raise UserError(f"{path} has only evaluation splits, such as {left_out[0]}. To train on one, name it.")
        files = files or everything
    if not files and os.path.isdir(path):  # noqa: PTH112
        raise UserError(f"The corpus is empty: {path} holds no files.")
    if not files:
        raise UserError(f"There is no file or folder at {path}. Check the path given as the corpus.")
    readable = []
    for file in files:
        with problems.noted():
            if not (os.access(file, os.R_OK) and file.is_file()):
                raise UserError(f"{file} cannot be read: it is a broken link, no regular file, or not permitted.")
            readable.append(_with_storable_name(file))
    return readable


def _names_evaluation(path: Path) -> bool:
    return mentions_evaluation(path.name) or (mentions_evaluation(path.parent.name) and not is_data_set(path.parent))


def _with_storable_name(file: Path) -> Path:
    """Returns a link in the store to a file whose name is not UTF-8, since JSON and Prefect cannot hold such a name."""
    if not UNDECODED.search(str(file)):
        return file
    name = os.fsencode(file).decode(errors="backslashreplace")
    link = Workspace.current().store.root / LINKS / os.path.normpath(name).lstrip("/")
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(file)
    return link


class _Listing:
    """Walks folders and matches globs. `glob` itself would follow a link to `.` again and again."""

    def __init__(self, *, keeps_evaluation: bool) -> None:
        self._keeps_evaluation = keeps_evaluation
        self._entered: set[tuple[str, tuple[str, ...]]] = set()
        self.evaluation_splits: set[Path] = set()
        """These parts of a data set were left out."""

    def files_at(self, path: Path) -> list[Path]:
        # A name that exists is no pattern, even with brackets in it.
        matches = [path] if os.path.lexists(path) else sorted(self._matches(Path(path.anchor), path.parts[1:]))
        files: dict[str, Path] = {}
        for file in (file for match in matches for file in self._files_in(match)):
            real = os.path.realpath(file)
            if real not in files or files[real].is_symlink():
                files[real] = file
        return list(files.values())

    def _matches(self, path: Path, pattern: tuple[str, ...]) -> Iterator[Path]:
        if not pattern or pattern == ("**",):
            yield from [path] if os.path.lexists(path) else []
        elif not glob.has_magic(pattern[0]):
            yield from self._matches(path / pattern[0], pattern[1:])
        elif pattern[0] != "**":
            for child in self._children(path, pattern):
                if fnmatchcase(child.name, pattern[0]):
                    yield from self._matches(child, pattern[1:])
        elif os.path.isdir(path):  # noqa: PTH112
            yield from self._matches(path, pattern[1:])
            for child in self._children(path, pattern):
                yield from self._matches(child, pattern)

    def _files_in(self, path: Path) -> Iterator[Path]:
        if not os.path.isdir(path):  # noqa: PTH112
            yield path
            return
        for child in self._children(path, ()):
            yield from self._files_in(child)

    def _children(self, folder: Path, pattern: tuple[str, ...]) -> list[Path]:
        """Returns a folder's entries the first time that it is entered for this pattern, and afterwards none."""
        real = os.path.realpath(folder)
        if (real, pattern) in self._entered or not os.path.isdir(real):  # noqa: PTH112
            return []
        self._entered.add((real, pattern))
        try:
            names = sorted(name for name in os.listdir(folder) if not is_stray(name))  # noqa: PTH208
        except OSError as error:
            if pattern:  # A glob matches only what can be seen.
                return []
            raise UserError(f"{folder} cannot be read: {error.strerror}.") from None
        in_data_set = any(map(is_data_set, [folder, *folder.parents][: DATA_SET_DEPTH + 1]))
        children = [folder / name for name in corpus_names(folder, names, in_data_set=in_data_set)]
        if in_data_set and not self._keeps_evaluation:
            self.evaluation_splits.update(child for child in children if is_evaluation_file(child.name))
        return [child for child in children if child not in self.evaluation_splits and not _loops_back(child, real)]


def _loops_back(path: Path, real_parent: str) -> bool:
    """Tells whether the path is a link to itself, or to a folder that it lies in."""
    if not os.path.islink(path):  # noqa: PTH114
        return False
    try:
        return Path(real_parent).is_relative_to(os.path.realpath(path, strict=True))
    except OSError as error:
        return error.errno == errno.ELOOP
