"""The one entry point onto Ray.

ray_entry serve ADDRESS FOLDER    as the flow's child, for each mailbox that is named on standard input
ray_entry job MAILBOX             as a Ray job
"""

import os
import shutil
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from bert_core.cluster.jobs import carry_out, read_request
from bert_core.cluster.mailbox import HEARTBEAT, HEARTBEAT_SECONDS, REQUEST, RESULT, Mailbox
from bert_core.cluster.private_ray import OBJECT_STORE_BYTES, ray_folder_in, return_to_user_home
from bert_core.errors import PipelineError, TransientError, UserError, explained
from bert_core.processes.threads import start_thread
from bert_core.storage import s3
from bert_core.workspace import Workspace

ORPHAN_SECONDS = 1800
"""A job waits so long for a flow that was killed to be started again."""


def connect(address: str, temporary_folder: str) -> None:
    if address == "local":
        # Ray counts the machine's cores and a container's limit, but not the cores that Slurm or taskset allow.
        allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else None
        cores = allowed if allowed != os.cpu_count() else None
        ray.init(
            "local",
            num_cpus=cores,
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            _temp_dir=ray_folder_in(Path(temporary_folder)),
        )
        return
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host, int(port)), timeout=10).close()
        ray.init(address)
    except (OSError, ValueError, RayError) as error:
        raise UserError(f"Cannot join the Ray cluster at {address}: {error}. Check --ray-address.") from None


def ensure_connected(address: str, temporary_folder: str) -> None:
    if not ray.is_initialized():
        connect(address, temporary_folder)
        return_to_user_home()
        # Ray's own handler would print a stack dump at every ordinary stop.
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())


def answer(mailbox: Mailbox, address: str, temporary_folder: str = "", cache: Path | None = None) -> None:
    try:
        ensure_connected(address, temporary_folder)
        value = _work(mailbox, cache)
    except Exception as error:
        traceback.print_exc()
        mailbox.put_failure(RESULT, error)
    else:
        mailbox.put_value(RESULT, value)


def serve(address: str, temporary_folder: str) -> None:
    try:
        if address == "local":
            ensure_connected(address, temporary_folder)
        for line in sys.stdin.buffer:
            answer(Mailbox(os.fsdecode(line.removesuffix(b"\n"))), address, temporary_folder)
    finally:
        ray.shutdown()
        shutil.rmtree(temporary_folder, ignore_errors=True)  # the handle does too, unless it was killed


def job(url: str) -> None:
    mailbox = Mailbox(url)
    try:
        if not mailbox.get(REQUEST):
            raise UserError(
                f"There is no {url}. Put the workspace on a disk that the nodes share, "
                "or the store on S3 with --set store=s3://BUCKET/PREFIX."
            )
        cache = Workspace.current().store.root if s3.is_url(url) else None
    except PipelineError as error:  # with no mailbox, only the job's log can tell
        print(error, flush=True)
        sys.exit(error.exit_status)
    start_thread(end_when_orphaned, mailbox)
    answer(mailbox, "auto", cache=cache)


def end_when_orphaned(mailbox: Mailbox) -> None:
    """Clocks differ between machines, so only a change of the heartbeat counts."""
    last, heard_at = None, time.monotonic()
    while time.monotonic() - heard_at < ORPHAN_SECONDS:
        time.sleep(HEARTBEAT_SECONDS)
        with suppress(PipelineError, OSError):
            if (beat := mailbox.get(HEARTBEAT)) != last:
                last, heard_at = beat, time.monotonic()
    print("The flow that submitted this job has gone silent, so the job ends.", flush=True)
    os._exit(1)  # Ray frees all that a driver held


def _work(mailbox: Mailbox, cache: Path | None) -> Any:
    try:
        with mailbox.connected():
            return carry_out(*read_request(mailbox.get(REQUEST) or b"", cache))
    except RayTaskError as error:
        raise (explained(error.cause) or error) from None
    except RayError as error:
        raise TransientError(f"Ray lost a worker or a node ({type(error).__name__}).") from error


if __name__ == "__main__":
    job(*sys.argv[2:]) if sys.argv[1] == "job" else serve(*sys.argv[2:])
