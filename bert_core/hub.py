"""Finds a model or tokenizer that the user named: a local path, or else a name on the Hugging Face Hub.

Files are fetched by name, as transformers does, because many mirrors of the Hub cannot list a repository.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from bert_core.errors import TransientError, UserError

MODEL_CARD = "README.md"
OLD_WEIGHTS = "pytorch_model*.bin"
ONNX_FILE = "model.onnx"
MODULES, TEXT_OPTIONS, PROMPTS = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
"""These files of sentence-transformers say how an encoder's states become one vector for a text."""

_CONFIG = "config.json"
_TOKENIZER_FILES = [
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "spm.model"),
]
_WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"]
"""The first of these that a repository has is fetched. An index names the files of a sharded model."""
_MODULE_FILES = [_CONFIG, "model.safetensors", "pytorch_model.bin"]
_NOT_OFFERED = (401, 403, 404)


def is_path(name: str) -> bool:
    """Tells whether the user meant a local path, which may not exist, and not a name on the Hub."""
    return name.startswith((".", "/", "~")) or name.endswith((".txt", ".json")) or Path(name).exists()


def weights_in(folder: Path) -> list[Path]:
    """Returns the files of a model's weights that transformers would load."""
    return sorted(folder.glob("*.safetensors")) or sorted(folder.glob(OLD_WEIGHTS))


def model_files(folder: Path, *, only_known: bool = False) -> list[Path]:
    """Returns the files that a model may need. With `only_known`, it leaves out any that could be the user's data."""
    names = [_CONFIG, *_TOKENIZER_FILES, "*.index.json"] if only_known else ["*.json", "*.txt"]
    files = {file for name in (*names, "*.model", f"{ONNX_FILE}*") for file in folder.glob(name) if file.is_file()}
    return sorted({*files, *weights_in(folder), *pooling_files(folder)})


def pooling_files(folder: Path) -> list[Path]:
    """Returns the files that make an encoder a model of sentence-transformers. Any other model has none."""
    if not (folder / MODULES).is_file():
        return []
    return [file for name in _pooling_names(folder / MODULES) if (file := folder / name).is_file()]


def copy_files(files: list[Path], source: Path, target: Path) -> None:
    """Keeps each file's path below `source`. The copies follow the umask, even if the files are private."""
    for file in files:
        (copy := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _pooling_names(modules: Path) -> list[str]:
    folders = re.findall(r'"path"\s*:\s*"(\w[\w-]*)"', modules.read_text(encoding="utf-8", errors="replace"))
    return [MODULES, TEXT_OPTIONS, PROMPTS, *(f"{folder}/{name}" for folder in folders for name in _MODULE_FILES)]


def locate(name: str, files: list[str], what: str) -> Path:
    """Returns the local path `name`, or fetches those of `files` that the repository has. Errors call it a `what`."""
    path = Path(name).expanduser().absolute()
    if path.exists():
        return path
    fetched = list(_Repository(name, what).fetch(files))
    return fetched[0].parent


def locate_model(name: str, check_config: Callable[[Path], None] | None = None) -> Path:
    """Returns the folder that holds a model's config, tokenizer and weights.

    `check_config` is given the config.json before anything else is fetched, so it can refuse a large model early.
    """
    folder = Path(name).expanduser().absolute()
    repository = None if folder.exists() else _Repository(name, "model")
    config = next(repository.fetch([_CONFIG])) if repository else folder / _CONFIG
    if not config.is_file():
        raise UserError(f"{name} is no Hugging Face model: it has no config.json. Give the folder that holds one.")
    if check_config:
        check_config(config)
    if not repository:
        return folder
    if (modules := config.with_name(MODULES)) in list(repository.fetch([_CONFIG, *_TOKENIZER_FILES, MODULES])):
        list(repository.fetch(_pooling_names(modules)))
    weights = next(repository.fetch([*_WEIGHTS, ONNX_FILE]))
    if weights.name == ONNX_FILE:
        list(repository.fetch([ONNX_FILE, f"{ONNX_FILE}.data"]))
    if weights.suffix == ".json":
        for shard in sorted(set(json.loads(weights.read_bytes())["weight_map"].values())):
            next(repository.fetch([shard]))
    return config.parent


class _Repository:
    """Fetches files from one commit of a repository. While the Hub cannot be reached, they come from the cache."""

    def __init__(self, name: str, what: str) -> None:
        from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url
        from huggingface_hub.utils import httpx

        self._name, self._missing = name, f"There is no {what} at {Path(name).expanduser().absolute()}"
        self._commit: str | None = None
        if is_path(name):
            raise UserError(f"{self._missing}. Check the path.")
        try:
            get_hf_file_metadata(hf_hub_url(name, _CONFIG))
            self._is_reachable = True
        except errors.HFValidationError:
            raise UserError(f"{self._missing}. Check the path.") from None
        except (httpx.HTTPError, errors.OfflineModeIsEnabled) as error:
            self._is_reachable = _is_not_offered(error)

    def fetch(self, files: list[str]) -> Iterator[Path]:
        """Yields those of the files that the repository has, and raises an error if it has none of them."""
        from huggingface_hub import errors, hf_hub_download
        from huggingface_hub.utils import httpx

        unreachable = TransientError(f"{self._missing}, and the Hub cannot be reached to fetch {self._name}.")
        path = None
        for file in files:
            try:
                path = Path(
                    hf_hub_download(self._name, file, revision=self._commit, local_files_only=not self._is_reachable)
                )
            except (httpx.HTTPError, errors.LocalEntryNotFoundError) as error:
                if self._is_reachable and not _is_not_offered(error):
                    raise unreachable from None
                continue
            self._commit = path.parents[file.count("/")].name
            yield path
        if path:
            return
        if not self._is_reachable:
            raise unreachable
        lacking = f"{files[0]} for {self._name}" if self._commit else self._name
        raise UserError(f"{self._missing}, and the Hub offers no {lacking}. Check the name, or set HF_TOKEN.")


def _is_not_offered(error: Exception) -> bool:
    """Tells the Hub's answer that it has no such file, or none for this user, from a failure to answer."""
    from huggingface_hub.errors import HfHubHTTPError

    answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
    return isinstance(answer, HfHubHTTPError) and answer.response.status_code in _NOT_OFFERED
