"""Turns the sources that the user named into files, pinning what could move."""

import re
from pathlib import Path

from bert_core.errors import UserError
from bert_core.settings import CorpusSettings
from bert_core.store import Store
from corpus.sources import http, local, python_docs, s3, wikipedia
from corpus.sources.files import Checksum, SourceFile
from corpus.sources.wikipedia import Dump

_FORMS = "wikipedia:LANG, an https:// or s3:// URL, a file, a folder or a glob"


def is_local(source: str) -> bool:
    is_url = re.match(r"(?!file:)\w+://", source)
    return not (is_url or source == python_docs.NAME or wikipedia.is_wikipedia(source))


def local_files(corpus: CorpusSettings) -> list[Path]:
    if not corpus.sources:
        raise UserError(f"There is no corpus. Give --corpus: {_FORMS}.")
    return [file for source in corpus.sources if is_local(source) for file in local.list_files(source)]


def pin_dumps(corpus: CorpusSettings, pinned: dict[str, Dump]) -> dict[str, Dump]:
    sources = filter(wikipedia.is_wikipedia, corpus.sources)
    return {source: pinned.get(source) or wikipedia.find_dump(source, corpus.mirror) for source in sources}


def resolve(corpus: CorpusSettings, dumps: dict[str, Dump], store: Store) -> list[SourceFile]:
    """Every file once, in the order given."""
    files = [file for source in corpus.sources for file in _files_of(source, corpus, dumps, store)]
    return list({file.location: file for file in files}.values())


def language_of(corpus: CorpusSettings) -> str:
    """Whose rules split sentences."""
    wikis = [wikipedia.parse(source)[0] for source in corpus.sources if wikipedia.is_wikipedia(source)]
    return corpus.language or next((language for language in wikis if language != "simple"), "en")


def _files_of(source: str, corpus: CorpusSettings, dumps: dict[str, Dump], store: Store) -> list[SourceFile]:
    if is_local(source):
        return [
            SourceFile(
                transport="local",
                location=str(path),
                size=path.stat().st_size,
                checksum=Checksum(algorithm="sha256", digest=digest),
            )
            for path, digest in store.digests_of(local.list_files(source)).items()
        ]
    if source in dumps:
        return dumps[source].on(corpus.mirror)
    if source == python_docs.NAME:
        return [python_docs.describe()]
    if source.lower().startswith(("https://", "http://")):
        return [http.describe(source)]
    if source.lower().startswith("s3://"):
        return s3.list_files(source)
    raise UserError(f"Cannot read a corpus from {source}. Give {_FORMS}.")
