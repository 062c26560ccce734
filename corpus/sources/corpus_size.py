"""Estimates how much text a corpus holds from a sample of its bytes."""

import io
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bert_core.errors import PipelineError
from bert_core.settings import CorpusSettings
from corpus.readers import read_documents
from corpus.readers.detection import format_of
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from corpus.sources.files import SourceFile
from corpus.sources.transfer import Transfer

MOST_FILES, FEWEST_FILES = 200, 3
LOST_BLOCK_BYTES = 120_000
"""A sample of a bzip2 file loses about this much, since a block that is cut off gives no text."""
USUAL_DOCUMENT_BYTES = 3000
USUAL_TEXT_PER_BYTE = {
    **{".warc": 0.1, ".warc.gz": 0.4, ".html": 0.1, ".htm": 0.1, ".pdf": 0.1, ".docx": 0.5, ".epub": 0.5},
    **{".parquet": 1.7, ".zip": 2.5, ".gz": 2.7, ".tgz": 2.7, ".zst": 3.0, ".xz": 3.5, ".bz2": 3.3},
}
"""These stand in for a sample that cannot be had. The first ending that fits a file's name counts."""
_READ_FROM_THE_END = (".parquet", ".pdf", ".docx", ".epub", ".zip", ".feather")
WIKI_TEXT_PER_BYTE = 0.8


@dataclass
class CorpusSize:
    text_bytes: float = 0
    documents: float = 0
    weighted_bytes: float = 0
    """Here each file's text counts as often as its weight says."""
    sample: list[str] = field(default_factory=list)


def measure(sources: list[SourceFile], corpus: CorpusSettings, budget: int, *, may_fetch: bool) -> CorpusSize:
    """Reads about `budget` bytes. Files are picked by size, and each stands for an equal share of all bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        sources = [_sized(source, Path(scratch), may_fetch) for source in sources]
        ends = np.cumsum([0, *(source.size or 0 for source in sources)])
        if not (total := int(ends[-1])):
            return CorpusSize()
        picks = int(np.clip(budget * len(sources) / total, FEWEST_FILES, MOST_FILES))
        if len(sources) <= picks:
            shares = {number: float(source.size or 0) for number, source in enumerate(sources)}
        else:
            picked = np.searchsorted(ends, (np.arange(picks) + 0.5) * total / picks) - 1
            shares = {number: count * total / picks for number, count in Counter(picked.tolist()).items()}
        size = CorpusSize()
        for number, share in filter(lambda item: item[1], shares.items()):
            source, limit = sources[number], budget // min(len(shares), FEWEST_FILES)
            texts, read_bytes = _sample_of(source, corpus, limit, Path(scratch, str(number)), may_fetch)
            if read_bytes:
                text_bytes, documents = sum(len(text.encode()) for text in texts) / read_bytes, len(texts) / read_bytes
            else:
                text_bytes = _usual_text_per_byte(source.location)
                documents = text_bytes / USUAL_DOCUMENT_BYTES
            size.sample += texts
            size.text_bytes += share * text_bytes
            size.weighted_bytes += share * text_bytes * source.weight
            size.documents += share * documents
    if (kept := min(1, (corpus.max_documents or np.inf) / max(1, size.documents))) < 1:
        return CorpusSize(kept * size.text_bytes, kept * size.documents, kept * size.weighted_bytes, size.sample)
    return size


def _sized(source: SourceFile, scratch: Path, may_fetch: bool) -> SourceFile:
    """Writes out `python:docs` to learn its size. Any other source is returned as it is."""
    if source.transport != "python" or not may_fetch:
        return source
    Transfer(source, file := scratch / "documentation").fetch()
    return source.model_copy(update={"transport": "local", "location": str(file), "size": file.stat().st_size})


def _sample_of(
    source: SourceFile, corpus: CorpusSettings, limit: int, scratch: Path, may_fetch: bool
) -> tuple[list[str], float]:
    """Returns a file's first documents and how many bytes they took. Errors are left for the stages to report."""
    size, file = source.size or 0, Path(source.location)
    options = ReadOptions.of(corpus, source.location, among_many=source.among_many)
    options = options.model_copy(update={"keep_truncated": True})
    with suppress(PipelineError):
        if source.transport != "local":
            if not may_fetch or (size > limit and source.location.lower().endswith(_READ_FROM_THE_END)):
                return [], 0
            Transfer(source, file := scratch).fetch(until=limit)
        with file.open("rb") as stream:
            if sample := format_of(whole := TextFile(stream, source.location, options)).sample:
                texts, share = sample(whole, limit)
                return texts, share * min(size, file.stat().st_size)
            stream.seek(0)
            start = TextFile(io.BytesIO(stream.read(limit)), source.location, options)
        texts = [document.text for document in read_documents(start)]
        if size > limit:
            size = limit - LOST_BLOCK_BYTES if source.location.endswith(".bz2") else limit
            return texts, size if texts else 0
        return texts, size
    return [], 0


def _usual_text_per_byte(name: str) -> float:
    usual = (ratio for ending, ratio in USUAL_TEXT_PER_BYTE.items() if name.lower().endswith(ending))
    return WIKI_TEXT_PER_BYTE if ".xml" in name else next(usual, 1.0)
