"""Decides which of a file's labels are one class, and how that class is spelt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from bert_core.events import warn

LONGEST_SYMBOL = 2
"""In a label this short, case is taken to have a meaning, as with Co and CO."""
LONGEST_QUOTED = 24
_ANSWERS = {"yes", "no", "y", "n", "true", "false", "t", "f", "ok", "ja", "nein", "si", "sí", "oui", "non"}


def class_name(label: object) -> str:
    """Returns what all spellings of a label have in common."""
    return _tidied(unicodedata.normalize("NFKC", str(label)).lower())


def spellings(train: Iterable[str], dev: Iterable[str], path: Path) -> dict[str, str]:
    """Returns the class of each label, in the user's spelling. A warning names labels that are spelt alike."""
    in_train, in_dev = Counter(train), Counter(dev)
    alike: dict[str, Counter[str]] = {}
    for label, rows in (in_train + in_dev).items():
        alike.setdefault(class_name(label), Counter())[_tidied(label)] += rows
    learned = set(map(_tidied, in_train))

    classes: dict[str, str] = {}
    for name, counts in sorted(alike.items()):
        forms = sorted(counts, key=lambda form: (-counts[form], form))
        is_symbol = len(name) <= LONGEST_SYMBOL and not alike.keys() <= _ANSWERS
        established = [form for form in forms if form in learned and counts[form] > 1]
        are_apart = is_symbol and len(established) > 1
        commonest = established[0] if are_apart else forms[0]
        classes |= {form: form if are_apart and form in established else commonest for form in forms}
        if len(forms) > 1:
            named = established if are_apart else forms
            listed = " and ".join(f"{quoted(form)} ({counts[form]:,} times)" for form in named[:5])
            outcome = (
                "are different classes. If they are one, spell them alike"
                if are_apart
                else f"are one class, {quoted(forms[0])}. If they are not, rename one"
            )
            warn(f"In {path}, the labels {listed} {outcome}.")
            for stray in (form for form in forms if form not in named):
                warn(f"In {path}, the rare label {quoted(stray)} is read as {quoted(commonest)}.")
    return {label: classes[_tidied(label)] for label in in_train + in_dev}


def quoted(label: str) -> str:
    """Quotes a label for a message. A long one may be text from the wrong column, which belongs in no log."""
    return repr(label) if len(label) <= LONGEST_QUOTED else f"a text of {len(label):,} characters"


def _tidied(label: str) -> str:
    """Removes what no user means: stray spaces, decomposed accents, and the zeros of 1.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFC", label).split()))
