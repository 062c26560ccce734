"""Sentence splitting, in any language that sentencex knows."""

import re

import sentencex

STRETCH_CHARACTERS = 1500
"""The library's time grows faster than its input, so it sees this much at a time. No sentence is longer."""
_MISSED_END = re.compile("(?<=。)(?=[0-9a-z])")
"""The library takes what follows for the rest of an abbreviation, which this full stop never marks."""


def split_paragraph(paragraph: str, language: str) -> list[str]:
    """Pieces that join to the paragraph again."""
    sentences: list[str] = []
    start = 0
    while start < len(paragraph):
        stretch = paragraph[start : start + STRETCH_CHARACTERS]
        pieces = sentencex.segment(language, stretch)
        if "。" in stretch:
            pieces = [sentence for piece in pieces for sentence in _MISSED_END.split(piece)]
        if "".join(pieces) != stretch:
            pieces = [stretch]
        if start + len(stretch) < len(paragraph):  # the last piece may go on
            pieces = list(filter(None, pieces[:-1])) or [stretch[: stretch.rfind(" ") + 1] or stretch]
        sentences += pieces
        start += sum(map(len, pieces))
    return sentences


def split_document(document: str, language: str) -> list[str]:
    """Pieces that join to the document. White space leads the next piece, which is where BPE expects it."""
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
