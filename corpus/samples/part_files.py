"""Reads and writes the files that pass between the data stages' steps. Arrow is many times quicker than Parquet."""

from pathlib import Path

import pyarrow as pa


def write_part(table: pa.Table, path: Path) -> None:
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def read_part(path: Path) -> pa.Table:
    """Maps the file into memory, so that only the columns and rows that are used are ever read."""
    with pa.memory_map(str(path)) as source:
        return pa.ipc.open_file(source).read_all()
