"""Provides the source `python:docs`: the English documentation inside the Python installation, as JSON Lines."""

import ast
import json
import re
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from corpus.sources.files import SourceFile

NAME = "python:docs"
_NOT_DOCUMENTATION = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings", "lib2to3"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def describe() -> SourceFile:
    return SourceFile(transport="python", location=NAME, revision=sys.version)


def append(file: SourceFile, target: Path, until: int | None, on_bytes: Callable[[], None]) -> bool:
    """Writes one document for each help topic and each module. It ignores `until`, since a part is no cheaper."""
    seen: set[str] = set()
    with target.open("w", encoding="utf-8") as output:
        for name, text in _texts():
            # Topics quote each other, and a repeated paragraph could leak from training into the held-out text.
            paragraphs = [paragraph for paragraph in dict.fromkeys(_prose(text)) if paragraph not in seen]
            seen.update(paragraphs)
            if paragraphs:
                output.write(json.dumps({"id": name, "text": "\n".join(paragraphs)}) + "\n")
                on_bytes()
    return True


def _texts() -> Iterator[tuple[str, str]]:
    from pydoc_data.topics import topics

    yield from sorted(topics.items(), key=lambda topic: len(topic[1]))
    library = Path(sysconfig.get_path("stdlib"))
    for folder in [library, *sorted(path for path in library.iterdir() if path.name not in _NOT_DOCUMENTATION)]:
        for path in sorted(folder.glob("*.py") if folder == library else folder.rglob("*.py")):
            name = path.relative_to(library)
            if _NOT_DOCUMENTATION.isdisjoint(name.parts):
                yield name.as_posix(), _docstrings(path)


def _docstrings(path: Path) -> str:
    """Parses the module and does not import it: some modules act on import."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return ""
    return "\n\n".join(ast.get_docstring(node) or "" for node in ast.walk(tree) if isinstance(node, _DOCUMENTED))


def _prose(text: str) -> Iterator[str]:
    """Unwraps paragraphs, and leaves out those that are mostly code, rules or tables."""
    for block in re.split(r"\n\s*\n", text):
        paragraph = " ".join(block.split())
        letters = sum(character.isalpha() for character in paragraph)
        if letters > 0.65 * len(paragraph) and ">>>" not in paragraph:
            yield paragraph
