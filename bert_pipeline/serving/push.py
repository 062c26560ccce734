"""Uploads a model and its card to the Hugging Face Hub, in one commit."""

from pathlib import Path
from typing import NamedTuple

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token
from huggingface_hub.utils import httpx

from bert_core.errors import TransientError, UserError
from bert_core.events import say, warn
from bert_core.hub import MODEL_CARD, MODULES, ONNX_FILE, model_files, weights_in
from bert_core.storage.manifest import MANIFEST
from bert_core.workspace import Workspace
from bert_pipeline.runs.resolve_model import resolve_model
from bert_pipeline.serving.export import warn_if_encoder_of_run

OUTDATED = ("model*.safetensors", "model.safetensors.index.json", "pytorch_model*", f"{ONNX_FILE}*", MODULES)
"""An earlier model's files with these names would be loaded in the new one's place, so the commit deletes them."""


class Pushed(NamedTuple):
    url: str
    private: bool
    files: list[str]


def push_model(model: str, repository: str, *, is_public: bool = False) -> Pushed:
    """Sends only the files that the model consists of. A public repository gets nothing unless `is_public` is set."""
    workspace = Workspace.current()
    folder = resolve_model(model, workspace)
    if (folder / MANIFEST).exists() or not (weights_in(folder) or (folder / ONNX_FILE).is_file()):
        raise UserError(f"{folder} is no finished model. For a checkpoint, run bert-pipeline export first.")
    if not get_token():
        raise UserError("Pushing needs a token that may write. Set HF_TOKEN, or run: hf auth login")
    warn_if_encoder_of_run(model, workspace)
    if not (cards := list(folder.glob(MODEL_CARD))):
        warn(f"{folder} has no {MODEL_CARD}, so the model is pushed without a card.")
    files = {file.relative_to(folder).as_posix(): file for file in [*model_files(folder, only_known=True), *cards]}
    try:
        return _commit(HfApi(), repository, files, is_public)
    except (errors.HFValidationError, ValueError) as error:
        raise UserError(f"Cannot push to {repository}: {' '.join(str(error).split())}") from None
    except errors.HfHubHTTPError as error:
        status, cause = error.response.status_code, error.server_message or error.response.reason_phrase
        advice = " Check that your token may write there." if status in (401, 403) else ""
        kind = TransientError if status == 429 or status >= 500 else UserError
        raise kind(f"The Hub refused to take {repository} ({status}: {cause}).{advice}") from None
    except (httpx.HTTPError, errors.OfflineModeIsEnabled, RuntimeError) as error:
        raise TransientError(f"The Hub cannot be reached to push {repository}: {error}") from None


def _commit(hub: HfApi, repository: str, files: dict[str, Path], is_public: bool) -> Pushed:
    url = hub.create_repo(repository, private=not is_public, exist_ok=True)
    info = hub.model_info(url.repo_id)
    if not (info.private or is_public):
        raise UserError(f"{url.repo_id} exists and is public. To publish the model there, give --public.")
    if info.private and is_public:
        warn(f"{url.repo_id} exists and stays private, since its history would show too. Change that in its settings.")
    theirs = [file.rfilename for file in info.siblings or [] if "/" not in file.rfilename]
    outdated = [name for name in theirs if name not in files and any(map(Path(name).match, OUTDATED))]
    say(f"Uploading {len(files)} files to {url.repo_id}")
    additions = [CommitOperationAdd(name, file) for name, file in files.items()]
    deletions = list(map(CommitOperationDelete, outdated))
    hub.create_commit(url.repo_id, [*additions, *deletions], commit_message="Upload a model with bert-pipeline")
    return Pushed(str(url), bool(info.private), list(files))
