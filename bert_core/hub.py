"""A model or tokenizer that the user named: a local path, or else a name on the Hugging Face Hub."""

from pathlib import Path

from bert_core.errors import PassingFault, UserError

MODEL_FILES = ["*.json", "*.txt", "*.model", "*.safetensors"]
MODEL_CARD = "README.md"
OLD_WEIGHTS = "pytorch_model*.bin"


def is_path(name: str) -> bool:
    return name.startswith((".", "/", "~")) or name.endswith((".txt", ".json")) or Path(name).exists()


def locate(name: str, patterns: list[str], what: str) -> Path:
    """The local file or folder. From the Hub, only the top-level files that match `patterns` are fetched."""
    path = Path(name).expanduser().absolute()
    if path.exists():
        return path
    missing = f"There is no {what} at {path}"
    if is_path(name):
        raise UserError(f"{missing}. Check the path.")

    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except errors.HFValidationError:
        raise UserError(f"{missing}. Check the path.") from None
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        if isinstance(answer, errors.HfHubHTTPError) and answer.response.status_code in (401, 403, 404):
            raise UserError(f"{missing}, and the Hub offers no {name}. Check the name, or set HF_TOKEN.") from None
        raise PassingFault(f"{missing}, and the Hub cannot be reached to fetch {name}.") from None


def locate_model(name: str) -> Path:
    folder = locate(name, MODEL_FILES, "model")
    if not (folder / "config.json").is_file():
        raise UserError(f"{name} is no Hugging Face model: it has no config.json. Give the folder that holds one.")
    if not any(folder.glob("*.safetensors")):
        folder = locate(name, [*MODEL_FILES, OLD_WEIGHTS], "model")
    return folder
