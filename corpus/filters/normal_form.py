"""Reduces texts to a form in which case, spacing and Unicode form make no difference to a comparison."""

import functools
import re
import string
import unicodedata

_ASCII = bytes(range(128))
_SPACES = bytes([*range(33), 127])
_PUNCTUATION = string.punctuation.encode()
# NFKC turns most other spaces into plain ones. These are the rest, and the characters that have no width.
_INVISIBLE = re.compile("[\x85\xad\u1680\u200b-\u200f\u2028-\u202e\u2060-\u2064\ufeff]")
_OTHER_PUNCTUATION = re.compile(rb"\xe2\x80.|\xc2[\xa0-\xbf]|\xe3\x80[\x80-\x91]", re.DOTALL)


def normal_form(text: str) -> bytes:
    """Returns the text in NFKC and folded case, with no spaces or invisible characters, as UTF-8."""
    return folded(text).translate(None, _SPACES)


def folded(text: str) -> bytes:
    """Returns the text in NFKC and folded case, with no invisible characters, as UTF-8."""
    data = text.encode(errors="replace")
    others = data.translate(None, _ASCII)
    # Where few characters are not ASCII, it is several times quicker to replace just those.
    if 8 * len(others) < len(data) and not any(map(_may_compose, characters := set(others.decode()))):
        for character in characters:
            if (plain := _folded_character(character)) != character:
                data = data.replace(character.encode(), plain.encode())
    else:
        data = b"".join(line if line.isascii() else _folded(line.decode()).encode() for line in data.split(b"\n"))
    return data.lower()


def letters_of(text: str) -> bytes:
    """Returns the normal form without its punctuation."""
    letters = normal_form(text).translate(None, _PUNCTUATION)
    return letters if letters.isascii() else _OTHER_PUNCTUATION.sub(b"", letters)


def _folded(text: str) -> str:
    # Folding can decompose a letter, as it does Greek's ΐ, so the result is composed again.
    return _INVISIBLE.sub("", unicodedata.normalize("NFC", unicodedata.normalize("NFKC", text).casefold()))


_folded_character = functools.cache(_folded)


@functools.cache
def _may_compose(character: str) -> bool:
    """Tells whether the character can join the one before it, as an accent or a Korean vowel does."""
    first = unicodedata.normalize("NFKD", character)[0]
    return unicodedata.category(first).startswith("M") or "\u1160" <= first <= "\u11ff"
