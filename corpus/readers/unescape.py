"""Replaces HTML's character references by the characters that they stand for."""

import html
import re

_REFERENCE = re.compile(r"&(?:[a-zA-Z][a-zA-Z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});")


def unescape(text: str) -> str:
    """Replaces only references that end in a semicolon. `html.unescape` would also change the `&copy` in `R&copy=1`."""
    return _REFERENCE.sub(lambda reference: html.unescape(reference[0]), text) if "&" in text else text
