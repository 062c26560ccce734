"""Reads and writes the files that pass between the data stages' steps. Arrow is many times quicker than Parquet."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from bert_core.files import flush_to_disk


def write_part(table: pa.Table, path: Path) -> None:
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def read_part(path: Path) -> pa.Table:
    """Maps the file into memory, so that only the columns and rows that are used are ever read."""
    with pa.memory_map(str(path)) as source:
        return pa.ipc.open_file(source).read_all()


@contextmanager
def flushing() -> Iterator[Callable[[Path], None]]:
    """Yields a function that starts to flush a file to disk, so that the work goes on. The block's end waits for it."""
    flushes: list[Future[None]] = []
    with ThreadPoolExecutor(1) as disk:
        yield lambda file: flushes.append(disk.submit(flush_to_disk, file))
    for flush in flushes:
        flush.result()
