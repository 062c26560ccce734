"""Implements `bert-pipeline convert`, which rewrites shards in another format, on disk or on S3."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_core.errors import UserError
from bert_core.settings import TrainSettings
from bert_core.settings.overrides import explain
from bert_core.settings.value_types import refuse_credentials
from bert_core.storage import s3
from bert_core.storage.manifest import Counters
from bert_core.workspace import Workspace
from corpus.formats.convert import Conversion, Target
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import shards_at
from corpus.samples.masking import Masker

Staging = tuple[Path, Callable[[Path], None]]
"""This is the folder to write into, and the function to call with each finished file."""


def convert_shards(source: str, target: str, vocab: str | None, mask: bool, as_json: bool, **options: object) -> None:
    refuse_credentials(source, "SOURCE")
    refuse_credentials(target, "TARGET")
    try:
        wanted = Target.model_validate(options)
    except ValidationError as error:
        raise explain(error) from None
    if mask and not vocab:
        raise UserError("--mask needs the shards' vocabulary. Give it with --vocab.")
    if not s3.is_url(target):
        if "://" in target:
            raise UserError(f"Cannot write to {target}. Give a folder or s3://BUCKET/PREFIX.")
        target = str(Path(target).expanduser().absolute())
    if _resolved(target).startswith(_resolved(source)):
        raise UserError(f"{target} lies in {source}, whose readers would find every row twice. Give another folder.")

    with showing_progress(Workspace.current().log_file):
        shards, lexicon = shards_at(source), Lexicon.named(vocab) if vocab else None
        masks = TrainSettings(max_predictions=wanted.max_predictions)
        masker = Masker.of(lexicon.vocabulary, masks) if lexicon and mask else None
        with _to_s3(target) if s3.is_url(target) else _to_folder(Path(target)) as (folder, on_written):
            result: Counters = {"path": target} | Conversion(shards, wanted, lexicon, masker).run(folder, on_written)
    if as_json:
        summary.print_json(result)
    else:
        written = f"{result['rows']:,} rows in {len(result['shard_rows']):,} shards of {wanted.to}"
        apart = [("Kept apart", f"{rows:,} rows, in {split}_*") for split, rows in result["heldout_rows"].items()]
        summary.print_rows([("Written", written), *apart, ("To", target)])


def _resolved(location: str) -> str:
    return f"{location.rstrip('/') if s3.is_url(location) else os.path.realpath(Path(location).expanduser())}/"


@contextmanager
def _to_folder(target: Path) -> Iterator[Staging]:
    """Stages the shards in a hidden folder inside `target`, so that none shows until all are whole."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists already. Give a new or empty folder.")
    try:
        target.mkdir(parents=True, exist_ok=True)
    except NotADirectoryError:
        raise UserError(f"{target} lies under a file. Give a new or empty folder.") from None
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=target) as scratch:
        yield Path(scratch), lambda file: None
        for file in Path(scratch).iterdir():
            file.rename(target / file.name)


@contextmanager
def _to_s3(url: str) -> Iterator[Staging]:
    """Uploads each shard as it is finished, so that the disk holds few. A failure deletes what was sent."""
    filesystem, sent = s3.filesystem(), []

    def send(file: Path) -> None:
        sent.append(f"{url.rstrip('/')}/{file.name}")
        filesystem.put_file(str(file), sent[-1])
        file.unlink()

    with s3.explained(f"write to {url}"), tempfile.TemporaryDirectory(dir=Workspace.current().home) as scratch:
        if filesystem.find(url):
            raise UserError(f"{url} holds files already. Give a new prefix.")
        try:
            yield Path(scratch), send
            for side_file in sorted(Path(scratch).iterdir()):
                send(side_file)
        except BaseException:
            for key in sent:
                filesystem.rm_file(key)
            raise
