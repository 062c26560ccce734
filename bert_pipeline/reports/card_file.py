"""Writes a model card without destroying one that the user edited or that another run wrote.

A card ends with a comment that names its run and holds the digest of the text above it. A card with no such comment,
or with another digest, is the user's.
"""

import re
from pathlib import Path

from bert_core.events import say
from bert_core.files import json_digest, write_text

CARD = "model-card.md"
"""The name of a run's own card, in the run's folder."""
STAMP = "<!-- Written by bert-pipeline for {run}, digest {digest}. Once edited, this card is never overwritten. -->\n"


def write_card(file: Path, text: str, run: str, *, replace_other_runs: bool = False) -> None:
    """Set `replace_other_runs` for a folder whose model this run has replaced, where their card would be wrong."""
    if file.exists():
        author = _author(file.read_text(encoding="utf-8", errors="replace"))
        if not author:
            say(f"{file} may hold your edits, so it stays as it is. Delete it to get this run's card there.")
            return
        if author != run and not replace_other_runs:
            say(f"{file} stays the card of {author}, which has the same model. {run} has its own in its folder.")
            return
    write_text(file, _stamped(text, run))


def _stamped(text: str, run: str) -> str:
    return f"{text}\n{STAMP.format(run=run, digest=json_digest(text)[:16])}"


def _author(card: str) -> str | None:
    """Returns the run that wrote the card, unless it has been changed since."""
    match = re.fullmatch(r"(.*)\n<!-- Written by bert-pipeline for (\S+), digest [^\n]*\n", card, re.DOTALL)
    return match[2] if match and card == _stamped(match[1], match[2]) else None
