"""What every reader yields."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

Drops = Counter[str]


class Document(NamedTuple):
    id: str
    text: str
    """Paragraphs, one on a line."""
    title: str | None = None

    @property
    def split_hash(self) -> int:
        """Decides whether it is held out. An article keeps its side when edited, and copies of a text share one."""
        return int.from_bytes(hashlib.blake2b((self.title or self.text).encode(), digest_size=8).digest())


def join_paragraphs(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, map(str.strip, lines)))
