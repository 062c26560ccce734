"""`hf://datasets/OWNER/NAME[@REVISION][/PATH]`: files of a data set on the Hugging Face Hub, pinned to a commit."""

import json
import re
from fnmatch import fnmatchcase
from urllib.parse import quote, unquote

from huggingface_hub import constants

from bert_core.errors import UserError
from corpus.sources import http
from corpus.sources.files import Checksum, SourceFile

_SOURCE = re.compile(
    r"hf://datasets/(?P<name>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/convert/\w+|[^/]+))?(?:/(?P<path>.*))?"
)
_NOT_DATA = re.compile(r"(.*/)?(\..*|readme.*|license.*|dataset_infos?\.json|.*\.(py|ya?ml|png|jpe?g))", re.IGNORECASE)


def is_hub(source: str) -> bool:
    return source.startswith("hf://")


def list_files(source: str) -> list[SourceFile]:
    if not (match := _SOURCE.fullmatch(source)):
        raise UserError(
            f"{source} is no data set. Write hf://datasets/OWNER/NAME, and then a folder or a glob if you like."
        )
    name, path = match["name"], (match["path"] or "").rstrip("/")
    revision = quote(unquote(match["revision"] or "main"), safe="")
    try:
        listing = json.loads(
            http.read_page(f"{constants.ENDPOINT}/api/datasets/{name}/revision/{revision}?blobs=true") or ""
        )
        commit, entries = listing["sha"], {entry["rfilename"]: entry for entry in listing["siblings"]}
    except (UserError, ValueError, KeyError):
        raise UserError(
            f"The Hub offers no data set {name} at that revision. Check the name, or set HF_TOKEN."
        ) from None

    files = [
        SourceFile(
            transport="http",
            location=f"{constants.ENDPOINT}/datasets/{name}/resolve/{commit}/{quote(file)}",
            size=entry.get("size"),
            checksum=Checksum(algorithm="sha256", digest=entry["lfs"]["sha256"]) if entry.get("lfs") else None,
        )
        for file, entry in sorted(entries.items())
        if file == path or (_is_under(file, path) and not _NOT_DATA.fullmatch(file))
    ]
    if not files:
        raise UserError(f"{source} matches no file. The data set has {', '.join(sorted(entries)[:10])} and so on.")
    return files


def _is_under(file: str, path: str) -> bool:
    return not path or file.startswith(f"{path}/") or fnmatchcase(file, path.replace("**/", "*"))
