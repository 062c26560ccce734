"""Defines the options that, together with its bytes, decide how a file is read. They are part of its text's key."""

import re
from typing import Literal, Self

from pydantic import BaseModel, Field

from bert_core.settings import CorpusSettings

_TELLING_SUFFIX = re.compile(r"\.(csv|tsv|jsonl|md|markdown|x?html?)(\.(gz|bz2|xz|zstd?))?(\?.*)?$", re.IGNORECASE)


class ReadOptions(BaseModel, frozen=True):
    text_field: tuple[str, ...] | None = None
    text_documents: Literal["file", "blocks", "lines"] | None = None
    encoding: str | None = None
    max_bad_share: float = 0.01
    keep_truncated: bool = False
    suffix: str | None = None
    """The suffix is kept only where content cannot tell: Markdown or a headerless table looks like any text."""
    among_many: bool = False
    """It is true for a small file in a folder of several, which as plain text is taken for one document."""
    finds_queries: bool = Field(False, exclude_if=False.__eq__)
    """For an embedder, a record's title is read too, and a record with a query and a passage is a pair."""
    filter_junk: bool | None = Field(None, exclude_if=lambda value: value is None)
    filter_language: bool | None = Field(None, exclude_if=lambda value: value is None)
    """A filter that is neither switched on nor off applies to web pages and crawls."""
    languages: tuple[str, ...] = Field((), exclude_if=lambda value: not value)
    """The language filter keeps these. With none, it keeps the file's main languages."""

    @classmethod
    def of(cls, corpus: CorpusSettings, name: str, *, among_many: bool = False) -> Self:
        given = corpus.model_dump(include=set(cls.model_fields))
        languages = () if corpus.filter_language is False else tuple(sorted(set(corpus.languages)))
        return cls(**given, languages=languages, among_many=among_many).for_file(name)

    def for_file(self, name: str) -> Self:
        suffix = _TELLING_SUFFIX.search(name)
        return self.model_copy(update={"suffix": suffix[1].lower()}) if suffix else self
