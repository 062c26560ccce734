"""The checks of a request that need no network and are quick."""

import glob
import tempfile
from pathlib import Path

from bert_core.errors import Problems, UserError
from bert_core.extras import require_extra
from bert_core.hardware.devices import may_have_gpu, require_gpu_if_needed
from bert_core.hub import is_path
from bert_core.settings import Settings
from bert_core.storage.record import latest_run
from bert_core.storage.recorder import check_alias
from bert_core.storage.store import Store
from bert_pipeline.plan.readable_files import require_readable
from bert_pipeline.plan.request import Request
from bert_pipeline.tracking.services import check_service
from corpus.formats.shard_files import Candidate, ShardFile, a_shard_among
from corpus.readers.plain_text import SMALL_FILE_BYTES
from corpus.shard_import import check_settings
from corpus.sources import local, resolve
from training.jobs import MODEL


def check_locally(request: Request) -> None:
    settings, runs, problems = request.settings, request.workspace.runs, Problems()
    if request.alias:
        with problems.noted():
            check_alias(runs, request.alias)
    earlier = latest_run(runs, settings)  # torchrun may have trained it on other machines, so it needs no GPU here.
    if settings.trains and not settings.ray_address and not (earlier and earlier.has_model):
        with problems.noted():
            require_gpu_if_needed(settings.train, may_have_gpu(), "this machine")
            if settings.train.precision == "fp8":
                require_extra("fp8", "fp8")
    for service in settings.track:
        with problems.noted():
            check_service(service)
    if not settings.is_finetuning:
        with problems.noted():
            _check_corpus(settings, request.workspace.store)
    for name in ("output_dir", "tensorboard_dir"):
        if settings.trains and (folder := getattr(settings.train, name)):
            with problems.noted():
                _require_apart_from_inputs(Path(folder).expanduser().resolve(), f"train.{name}", settings)
                _require_writable(Path(folder).expanduser(), f"train.{name}")
    problems.raise_any()


def require_absolute_paths(settings: Settings, home: str | Path | None) -> None:
    """Refuses relative paths in a deployment, which runs in a temporary folder unless its job names another."""
    inputs = [*filter(resolve.is_local, settings.corpus.sources), settings.evaluate.mrpc]
    inputs += [settings.model.config, settings.tokenizer.new_words, settings.evaluate.glue]
    inputs += [task for task in settings.evaluate.tasks if is_path(task) or "." in task]
    missing = [path for path in inputs if path and not glob.glob(path) and not Path(path).exists()]  # noqa: PTH207
    outputs = [home and str(home), settings.backup.url, settings.train.output_dir, settings.train.tensorboard_dir]
    for path in [*missing, *outputs]:
        if path and "://" not in path and not Path(path).expanduser().is_absolute():
            raise UserError(f"{path} is relative, and a deployment runs in a temporary folder. Give an absolute path.")


def _check_corpus(settings: Settings, store: Store) -> None:
    resolve.require_sources(settings.corpus)
    problems, files = Problems(), dict[Path, Candidate]()
    among_many: dict[Path, bool] = {}
    for source in filter(resolve.is_local, settings.corpus.sources):
        with problems.noted():
            for path in (listed := local.files_that_open(source, problems)):
                files[path] = Candidate.local(path)
                among_many.setdefault(path, len(listed) > 1 and files[path].size < SMALL_FILE_BYTES)
    with problems.noted():
        if shard := _a_shard_among(list(files.values())):
            check_settings(settings, shard.name)
        else:
            needs_text = not problems.found and all(map(resolve.is_local, settings.corpus.sources))
            require_readable(among_many, settings, store.root, needs_text=needs_text)
    problems.raise_any()


def _a_shard_among(files: list[Candidate]) -> ShardFile | None:
    """Damaged Parquet could be text or a shard. Unless the other files are shards, it is listed with their faults."""
    tables = [file for file in files if file.name.lower().endswith(".parquet")]
    try:
        return a_shard_among(files)
    except UserError:
        damaged = {file for file in tables if _is_damaged(file)}
        if not damaged or a_shard_among([file for file in files if file not in damaged]):
            raise
    return None


def _is_damaged(file: Candidate) -> bool:
    try:
        file.find_format()
    except UserError:
        return True
    return False


def _require_apart_from_inputs(folder: Path, setting: str, settings: Settings) -> None:
    model = Path(settings.model.init_from).expanduser().resolve() if settings.model.init_from else None
    if model in (folder, folder / MODEL):
        raise UserError(f"{setting} would write over the model of --init-from. Name another folder.")
    for source in filter(resolve.is_local, settings.corpus.sources):
        if folder.is_relative_to(Path(source).expanduser().resolve()):
            raise UserError(f"{setting} lies in the corpus {source}, and would be read as text. Name another folder.")


def _require_writable(folder: Path, setting: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Name another with {setting}.") from None
