"""Lists the files that a path, a folder or a glob on this machine stands for."""

import glob
import os
import re
from pathlib import Path

from bert_core.errors import UserError

_NOT_TEXT = re.compile(
    r"\..*|__MACOSX|Thumbs\.db|desktop\.ini|~\$.*|_SUCCESS|_(common_)?metadata|.*-multistream-index.*|"
    r"dumpstatus\.json|.*(md5|sha\d+)sums(\.txt)?",
    re.IGNORECASE,
)
"""Operating systems and tools leave files with these names beside the text."""
JUDGMENTS = "qrels"
"""A folder with this subfolder is a retrieval task. Only its documents are a corpus, and never its queries."""


def is_stray(name: str) -> bool:
    return bool(_NOT_TEXT.fullmatch(name))


def list_files(source: str) -> list[Path]:
    path = Path(source.removeprefix("file://")).expanduser().absolute()
    # A name that exists is no pattern, even with brackets in it.
    globbed = map(Path, glob.iglob(str(path), recursive=True))  # noqa: PTH207
    matches = [path] if path.exists() else sorted(match for match in globbed if not is_stray(match.name))
    if not matches:
        raise UserError(f"There is no file or folder at {path}. Check the path given as the corpus.")
    files = list(dict.fromkeys(file for match in matches for file in _files_in(match)))
    if not files:
        raise UserError(f"The corpus is empty: {path} holds no files.")
    for file in files:
        if not file.is_file() or not os.access(file, os.R_OK):
            raise UserError(f"{file} cannot be read: it is a broken link, no regular file, or not permitted.")
    return files


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    visible = [child for child in sorted(path.iterdir()) if not is_stray(child.name)]
    if (path / JUDGMENTS).is_dir():
        visible = [child for child in visible if child.name.lower().startswith("corpus")]
    return [file for child in visible if not _loops_back(child) for file in _files_in(child)]


def _loops_back(path: Path) -> bool:
    return path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve())
