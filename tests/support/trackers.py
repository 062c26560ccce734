"""A real MLflow server on loopback, and a reader of the files that W&B writes offline."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.support.commands import free_port, wait_for_port

OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}


@contextmanager
def mlflow_server(folder, port=None):
    """Yields the server's address."""
    port = port or free_port()
    options = ["--host=127.0.0.1", f"--port={port}", "--workers=1", f"--backend-store-uri=sqlite:///{folder}/mlflow.db"]
    with (folder / "mlflow.log").open("a") as log:
        command = [sys.executable, "-m", "mlflow", "server", *options]
        server = psutil.Popen(command, cwd=folder, env=os.environ | OFFLINE, stdout=log, stderr=subprocess.STDOUT)
        try:
            wait_for_port(port)
            yield f"http://127.0.0.1:{port}"
        finally:
            for process in [*server.children(recursive=True), server]:
                process.kill()
            server.wait()


def wandb_attempts(folder):
    """Returns the id, the settings, the logged rows and the summary of each attempt."""
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    attempts = []
    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        records = list(map(Record.FromString, _log_records(file.read_bytes())))
        run = next(record.run for record in records if record.HasField("run"))
        rows = [values(record.history.item) for record in records if record.HasField("history")]
        summary = values(item for record in records for item in record.summary.update)
        attempts.append({"id": run.run_id, "config": values(run.config.update), "rows": rows, "summary": summary})
    return attempts


def _log_records(data):
    """Reads LevelDB's log format, in which a record is cut into pieces at the ends of blocks of 32 KiB."""
    position, record = 7, b""
    while (position := position + (-position % 32768 if -position % 32768 < 7 else 0)) < len(data):
        length, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        record += data[position + 7 : (position := position + 7 + length)]
        if kind in (1, 4):
            yield record
            record = b""
