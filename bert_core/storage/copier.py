"""Copies the files of a folder to S3 or back, several at a time."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from bert_core.files import files_under, replacing
from bert_core.processes.threads import ThreadPool
from bert_core.storage import s3

Argument = TypeVar("Argument")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Argument], Result], items: Iterable[Argument], threads: int = 4) -> Iterator[Result]:
    """Yields `work(item)` for each item, in order."""
    with ThreadPool(threads) as pool:
        yield from pool.map(work, items)


def upload_files(folder: Path, url: str, names: Iterable[str] | None = None) -> None:
    """Copies files from `folder` to the same paths under `url`. Without `names`, it copies all of them."""
    if names is None:
        names = [file.relative_to(folder).as_posix() for file in files_under(folder)]
    with s3.explained(f"write to {url}"):
        filesystem = s3.filesystem()
        list(in_parallel(lambda name: filesystem.put_file(str(folder / name), f"{url}/{name}"), names))


def download_files(url: str, folder: Path, names: Iterable[str] | None = None) -> None:
    """Copies files from under `url` to the same paths in `folder`. Without `names`, it copies all of them."""

    def download(name: str) -> None:
        with replacing(folder / name) as temporary:
            filesystem.get_file(f"{url}/{name}", str(temporary))

    with s3.explained(f"read {url}"):
        filesystem = s3.filesystem()
        list(in_parallel(download, s3.files_under(url) if names is None else names))
