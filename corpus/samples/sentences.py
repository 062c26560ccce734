"""Splits text into sentences, in any language that sentencex knows."""

import re
from itertools import accumulate, pairwise

import sentencex

STRETCH_CHARACTERS = 1500
"""The library's time grows faster than its input, so it sees this much at a time. No sentence is longer."""
_WIDE_SPACE = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")
_MISSED_END = re.compile("(?<=。)(?=[0-9a-z])")
"""A Chinese full stop never marks an abbreviation, but sentencex takes it for one before these characters."""


def split_paragraph(paragraph: str, language: str) -> list[str]:
    """Returns sentences that give the paragraph again when they are joined."""
    sentences: list[str] = []
    start = 0
    while start < len(paragraph):
        stretch = paragraph[start : start + STRETCH_CHARACTERS]
        pieces = _segment(stretch, language)
        if start + len(stretch) < len(paragraph):  # The last sentence may go on.
            pieces = list(filter(None, pieces[:-1])) or [stretch[: stretch.rfind(" ") + 1] or stretch]
        sentences += pieces
        start += sum(map(len, pieces))
    return sentences


def _segment(text: str, language: str) -> list[str]:
    """Calls sentencex, which panics at some multi-byte spaces and is therefore shown plain ones in their place."""
    plain = text if text.isascii() or text.isprintable() else _WIDE_SPACE.sub(" ", text)
    try:
        pieces: list[str] = sentencex.segment(language, plain)
    except BaseException as error:  # A panic is no Exception, and its class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        return [text]
    if "。" in text:
        pieces = [sentence for piece in pieces for sentence in _MISSED_END.split(piece)]
    if "".join(pieces) != plain:
        return [text]
    if plain is text:
        return pieces
    return [text[start:end] for start, end in pairwise(accumulate(map(len, pieces), initial=0))]


def split_document(document: str, language: str) -> list[str]:
    """Returns the document's sentences. White space leads the next sentence, which is where BPE expects it."""
    sentences = []
    space = ""
    for paragraph in document.split("\n"):
        for piece in split_paragraph(paragraph, language):
            if body := piece.rstrip():
                sentences.append(space + body)
                space = ""
            space += piece[len(body) :]
        space += "\n"
    return sentences
