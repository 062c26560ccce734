"""Resolves `hf://datasets/OWNER/NAME[@REVISION][/PATH]` to files on the Hugging Face Hub, pinned to a commit."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from huggingface_hub import constants
from pydantic import TypeAdapter, ValidationError

from bert_core.errors import TransientError, UserError
from corpus.sources import http
from corpus.sources.files import Checksum, SourceFile
from corpus.sources.hub_configs import CardConfig, training_files

if TYPE_CHECKING:
    from huggingface_hub import RepoFile

PREFIX = "hf://"
_SOURCE = re.compile(
    r"hf://datasets/(?P<name>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/convert/\w+|[^/]+))?(?:/(?P<path>.*))?"
)


def list_files(source: str) -> list[SourceFile]:
    if not (match := _SOURCE.fullmatch(source)):
        raise UserError(
            f"{source} is no data set. Write hf://datasets/OWNER/NAME, and then a config, folder or glob if you like."
        )
    name, path, revision = match["name"], (match["path"] or "").rstrip("/"), unquote(match["revision"] or "main")
    commit, card_configs, entries = _read_repository(name, revision)
    if revision.startswith("refs/convert/"):  # The Hub's own conversion has a folder for each config.
        folders = sorted({file.partition("/")[0] for file in entries if "/" in file})
        card_configs = [{"config_name": folder, "data_dir": folder} for folder in folders]
    try:
        configs = TypeAdapter(list[CardConfig]).validate_python(card_configs)
    except ValidationError:
        if not path:
            raise UserError(f"The configs in the card of {name} cannot be read. Name a folder or a glob.") from None
        configs = []
    return [
        SourceFile(
            transport="http",
            location=f"{constants.ENDPOINT}/datasets/{name}/resolve/{commit}/{quote(entry.path)}",
            size=entry.size,
            checksum=Checksum(algorithm="sha256", digest=entry.lfs.sha256) if entry.lfs else None,
        )
        for entry in map(entries.__getitem__, training_files(source, path, sorted(entries), configs))
    ]


def _read_repository(name: str, revision: str) -> tuple[str, Any, dict[str, RepoFile]]:
    """Returns the revision's commit, the configs of its card, and all its files by their paths."""
    from huggingface_hub import HfApi, RepoFile, errors
    from huggingface_hub.utils import httpx

    api = HfApi(constants.ENDPOINT)
    try:
        info = api.dataset_info(name, revision=revision, expand=["sha", "cardData"])
        tree = list(api.list_repo_tree(name, recursive=True, revision=info.sha, repo_type="dataset"))
    except errors.HfHubHTTPError as error:
        if not http.is_busy(error.response.status_code):
            raise UserError(
                f"The Hub offers no data set {name} at that revision. Check the name, or set HF_TOKEN."
            ) from None
        http.wait_as_asked(error.response.headers, constants.ENDPOINT)
        raise http.BusyServer(f"The Hub answered {error.response.status_code} for {name}.") from None
    except errors.OfflineModeIsEnabled:
        raise UserError(f"The data set {name} is on the Hub, and HF_HUB_OFFLINE is set. Unset it.") from None
    except errors.HFValidationError as error:
        raise UserError(f"{name} is no data set's name: {error}") from None
    except httpx.HTTPError as error:
        raise TransientError(f"Cannot reach the Hub to list {name}: {error}.") from None
    configs = (info.card_data and info.card_data.get("configs")) or []
    return str(info.sha), configs, {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
