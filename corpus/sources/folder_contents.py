"""Tells which entries of a folder are text to train on, and which were put beside it by a tool or by us."""

import os
import re
from contextlib import suppress
from pathlib import Path

from bert_core.storage.privacy import PRIVATE_FOLDERS
from bert_core.workspace import HOME_VARIABLE

JUDGMENTS = "qrels"
"""A folder with this subfolder is a retrieval task. Only its documents are a corpus, and never its queries."""
_ABOUT_A_DATA_SET = re.compile(r"(readme|licen[cs]e)(\.\w+)?|state\.json|.*\.(py|ya?ml|png|jpe?g|lock)", re.IGNORECASE)
_CARD = re.compile(
    rb"(\xef\xbb\xbf)?---\s*\n(?:(?!---).*\n)*?"
    rb"(license|configs|dataset_info|task_categories|size_categories|pretty_name|annotations_creators):"
)
_PAGE = re.compile(r"(.+)\.x?html?", re.IGNORECASE)
_PAGE_PARTS = re.compile(
    r"(.+)[-_.](files?|Dateien|fichiers|archivos|arquivos|ficheiros|bestanden|pliki|filer|soubory)"
)
"""A browser saves a page's scripts and pictures in a folder with such a name, in the user's language."""


def is_data_set(folder: Path) -> bool:
    """Recognises a folder that the library `datasets` has saved, or a copy of a data set from the Hub."""
    with suppress(OSError):
        if any((folder / f"dataset_{name}.json").exists() for name in ("dict", "info", "infos")):
            return True
        with (folder / "README.md").open("rb") as card:
            return bool(_CARD.match(card.read(1 << 16)))
    return False


def corpus_names(folder: Path, names: list[str], *, in_data_set: bool) -> list[str]:
    """Returns those of the folder's entries that are part of a corpus."""
    if JUDGMENTS in names and (folder / JUDGMENTS).is_dir():
        return [name for name in names if name.lower().startswith("corpus")]
    pages = {page[1] for name in names if (page := _PAGE.fullmatch(name))}
    ours = (*PRIVATE_FOLDERS, "models") if _is_workspace(folder) else ()

    def is_beside_the_text(name: str) -> bool:
        if pages and (parts := _PAGE_PARTS.fullmatch(name)) and parts[1] in pages:
            return (folder / name).is_dir()
        return name in ours or (in_data_set and bool(_ABOUT_A_DATA_SET.fullmatch(name)) and (folder / name).is_file())

    return [name for name in names if not is_beside_the_text(name)]


def _is_workspace(folder: Path) -> bool:
    """Recognises the workspace in use, and any other that has had a run."""
    with suppress(OSError):
        home = os.environ.get(HOME_VARIABLE)
        return (folder / ".locks/workspace").exists() or bool(home and folder.samefile(Path(home).expanduser()))
    return False
