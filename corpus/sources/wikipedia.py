"""Resolves `wikipedia:LANG[@DATE]` to a finished dump on Wikimedia's server or on a mirror of it."""

import json
import re
from typing import Any

from pydantic import BaseModel

from bert_core.errors import UserError
from corpus.sources.files import Checksum, SourceFile
from corpus.sources.http import describe, read_page

PREFIX = "wikipedia:"
_SOURCE = re.compile(r"wikipedia:(?P<language>[a-z][a-z_-]*)(?:@(?:latest|(?P<date>\d{4}-?\d\d-?\d\d)))?")
# A multistream dump can be read in parallel. On large wikis the first two jobs give parts, which also come in parallel.
_JOBS = ("articlesmultistreamdump", "articlesdump", "articlesmultistreamdumprecombine", "articlesdumprecombine")
_EXPORTS = "other/mediawiki_content_current"
"""Wikimedia's newer exports, which are to replace the classic dumps, lie under this folder."""
_SHA256_LINE = re.compile(r"^([0-9a-f]{64})\s+\*?(?:\S*/)?(\S+\.xml\.bz2)\s*$", re.MULTILINE)
_OLD_CODES = {"be-tarask": "be-x-old"}
"""A wiki that has changed its address keeps its old name in the dumps."""


class DumpFile(BaseModel):
    name: str
    size: int | None
    checksum: Checksum


class Dump(BaseModel):
    date: str
    folder: str
    """The path is relative to the mirror's root."""
    files: list[DumpFile]

    def on(self, mirror: str) -> list[SourceFile]:
        folder = f"{mirror.rstrip('/')}/{self.folder}"
        return [
            SourceFile(transport="http", location=f"{folder}/{file.name}", size=file.size, checksum=file.checksum)
            for file in self.files
        ]


def is_wikipedia(source: str) -> bool:
    return source.lower().startswith(PREFIX)


def find_dump(source: str, mirror: str) -> Dump:
    """Returns the dump of the date in `source`, or else the newest finished one, be it classic or a newer export."""
    if not (match := _SOURCE.fullmatch(source.lower())):
        raise UserError(f"{source!r} is no Wikipedia source. Write wikipedia:en or wikipedia:en@20261201.")
    language, date = match["language"], match["date"] and match["date"].replace("-", "")
    wiki, root = f"{_OLD_CODES.get(language, language).replace('-', '_')}wiki", mirror.rstrip("/")
    if date and (dump := _finished_dump(root, wiki, date) or _finished_export(root, wiki, date)):
        return dump
    classic, exports = _dates(f"{root}/{wiki}/"), _dates(f"{root}/{_EXPORTS}/{wiki}/")
    if not classic and not exports:
        raise UserError(f"{root}/ lists no dump of {wiki}. Check the language in {source}, and corpus.mirror.")
    dates = sorted(classic | exports, reverse=True)
    for candidate in [] if date else dates:
        dump = _finished_dump(root, wiki, candidate) if candidate in classic else None
        if dump := dump or (_finished_export(root, wiki, candidate) if candidate in exports else None):
            return dump
    raise UserError(
        f"{root}/ has no finished dump{f' of {date}' if date else ''}. It lists: {', '.join(dates)}. "
        "Name another date, or another corpus.mirror."
    )


def _dates(url: str) -> set[str]:
    links = re.findall(r"""href=["']?[^"'>\s]*?(\d{4}-?\d\d-?\d\d)/?["'>]""", read_page(url) or "", re.IGNORECASE)
    return {link.replace("-", "") for link in links}


def _finished_export(root: str, wiki: str, date: str) -> Dump | None:
    """Returns the export if it has its list of checksums. That list has no sizes, so the server is asked for each."""
    folder = f"{_EXPORTS}/{wiki}/{date[:4]}-{date[4:6]}-{date[6:]}/xml/bzip2"
    files = []
    for digest, name in _SHA256_LINE.findall(read_page(f"{root}/{folder}/SHA256SUMS") or ""):
        checksum = Checksum(algorithm="sha256", digest=digest)
        files.append(DumpFile(name=name, size=describe(f"{root}/{folder}/{name}").size, checksum=checksum))
    return _dump(date, folder, files)


def _dump(date: str, folder: str, files: list[DumpFile]) -> Dump | None:
    in_order = sorted(files, key=lambda file: [int(number) for number in re.findall(r"\d+", file.name)])
    return Dump(date=date, folder=folder, files=in_order) if files else None


def _finished_dump(root: str, wiki: str, date: str) -> Dump | None:
    folder = f"{root}/{wiki}"
    url = f"{folder}/{date}/dumpstatus.json"
    if (status := read_page(url)) is None:
        return None
    try:
        jobs = json.loads(status)["jobs"]
        job: dict[str, Any] = next((jobs[name] for name in _JOBS if jobs.get(name, {}).get("status") == "done"), {})
        listed = {name: details for name, details in job.get("files", {}).items() if "-index" not in name}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{url} is no dump status file. Check corpus.mirror.") from None
    files = [
        DumpFile(name=name, size=listed[name].get("size"), checksum=_checksum(name, listed[name], folder, wiki, date))
        for name in listed
    ]
    return _dump(date, f"{wiki}/{date}", files)


def _checksum(name: str, details: dict[str, Any], folder: str, wiki: str, date: str) -> Checksum:
    for algorithm in ("sha1", "md5"):
        if details.get(algorithm):
            return Checksum(algorithm=algorithm, digest=details[algorithm].lower())
    for algorithm in ("sha1", "md5"):
        sums = read_page(f"{folder}/{date}/{wiki}-{date}-{algorithm}sums.txt") or ""
        if line := re.search(rf"^([0-9a-f]+)\s+{re.escape(name)}\s*$", sums, re.MULTILINE):
            return Checksum(algorithm=algorithm, digest=line[1])
    raise UserError(f"{folder}/{date}/ publishes no checksum for {name}. Use another corpus.mirror.")
