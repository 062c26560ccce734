"""`wikipedia:LANG[@DATE]`: finds a finished dump on Wikimedia's server or a mirror of it."""

import json
import re
from typing import Any

from pydantic import BaseModel

from bert_core.errors import UserError
from corpus.sources.files import Checksum, SourceFile
from corpus.sources.http import read_page

PREFIX = "wikipedia:"
_SOURCE = re.compile(r"wikipedia:(?P<language>[a-z][a-z_-]*)(?:@(?:latest|(?P<date>\d{4}-?\d\d-?\d\d)))?")
# On large wikis the first two jobs give many parts, which are fetched and read in parallel.
_JOBS = ("articlesdump", "articlesmultistreamdump", "articlesdumprecombine", "articlesmultistreamdumprecombine")


class DumpFile(BaseModel):
    name: str
    size: int | None
    checksum: Checksum


class Dump(BaseModel):
    wiki: str
    date: str
    files: list[DumpFile]

    def on(self, mirror: str) -> list[SourceFile]:
        folder = f"{mirror.rstrip('/')}/{self.wiki}/{self.date}"
        return [
            SourceFile(transport="http", location=f"{folder}/{file.name}", size=file.size, checksum=file.checksum)
            for file in self.files
        ]


def is_wikipedia(source: str) -> bool:
    return source.lower().startswith(PREFIX)


def parse(source: str) -> tuple[str, str | None]:
    """The language, and the date if one is given."""
    if not (match := _SOURCE.fullmatch(source.lower())):
        raise UserError(f"{source!r} is no Wikipedia source. Write wikipedia:en or wikipedia:en@20261201.")
    return match["language"], match["date"] and match["date"].replace("-", "")


def find_dump(source: str, mirror: str) -> Dump:
    language, date = parse(source)
    wiki = f"{language.replace('-', '_')}wiki"
    folder = f"{mirror.rstrip('/')}/{wiki}"
    if date and (dump := _finished_dump(folder, wiki, date)):
        return dump
    if (listing := read_page(f"{folder}/")) is None:
        raise UserError(f"{folder}/ does not exist. Check the language in {source}, and corpus.mirror.")
    dates = sorted(set(re.findall(r"""href=["']?[^"'>\s]*?(\d{8})/?["'>]""", listing, re.IGNORECASE)), reverse=True)
    for candidate in [] if date else dates:
        if dump := _finished_dump(folder, wiki, candidate):
            return dump
    raise UserError(
        f"{folder}/ has no finished dump{f' of {date}' if date else ''}. It lists: {', '.join(dates) or 'no dates'}. "
        "Name another date, or another corpus.mirror."
    )


def _finished_dump(folder: str, wiki: str, date: str) -> Dump | None:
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
        for name in sorted(listed, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    ]
    return Dump(wiki=wiki, date=date, files=files) if files else None


def _checksum(name: str, details: dict[str, Any], folder: str, wiki: str, date: str) -> Checksum:
    for algorithm in ("sha1", "md5"):
        if details.get(algorithm):
            return Checksum(algorithm=algorithm, digest=details[algorithm].lower())
    for algorithm in ("sha1", "md5"):
        sums = read_page(f"{folder}/{date}/{wiki}-{date}-{algorithm}sums.txt") or ""
        if line := re.search(rf"^([0-9a-f]+)\s+{re.escape(name)}\s*$", sums, re.MULTILINE):
            return Checksum(algorithm=algorithm, digest=line[1])
    raise UserError(f"{folder}/{date}/ publishes no checksum for {name}. Use another corpus.mirror.")
