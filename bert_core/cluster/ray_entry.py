"""The program that runs as Ray's driver. It reads a request from a mailbox, carries it out, and leaves the result.

ray_entry serve ADDRESS FOLDER    runs as the flow's child, and answers each mailbox that standard input names
ray_entry job MAILBOX             runs as a Ray job, and answers one mailbox
ray_entry heartbeat MAILBOX       tells a job that its flow is alive, when the flow cannot write there itself
"""

import gc
import os
import shutil
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import psutil
import ray
from ray._private.node import Node
from ray.exceptions import RayError, RayTaskError

from bert_core.cluster.jobs import carry_out, read_request
from bert_core.cluster.mailbox import HEARTBEAT, HEARTBEAT_SECONDS, REQUEST, RESULT, Mailbox
from bert_core.cluster.ray_isolation import EMBEDDED_ADDRESS, OBJECT_STORE_BYTES, ray_folder_in, return_to_user_home
from bert_core.errors import PipelineError, TransientError, UserError, explained
from bert_core.processes.threads import start_thread
from bert_core.workspace import Workspace

ORPHAN_SECONDS = 1800
"""If its flow is killed, a job waits this long for it to be started again."""


def serve(address: str, temporary_folder: str) -> None:
    connect = partial(_connect, address, temporary_folder)
    try:
        if address == EMBEDDED_ADDRESS:
            with suppress(Exception):  # the first request tries again, and has a mailbox to report the failure to
                connect()
        for line in sys.stdin.buffer:
            _answer(Mailbox(os.fsdecode(line.removesuffix(b"\n"))), connect)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it follows the end of the input, and would interrupt this
        if address == EMBEDDED_ADDRESS:
            _kill_embedded_ray(temporary_folder)
        ray.shutdown()
        shutil.rmtree(temporary_folder, ignore_errors=True)  # the handle does too, unless it was killed


def run_job(url: str) -> None:
    mailbox = Mailbox(url)
    try:
        if not mailbox.get(REQUEST):
            raise UserError(
                f"There is no {url}. Put the workspace on a disk that the nodes share, "
                "or the store on S3 with --set store=s3://BUCKET/PREFIX."
            )
        cache = Workspace.current().store.root if mailbox.is_on_s3 else None
    except PipelineError as error:  # with no mailbox, only the job's log can tell
        print(error, flush=True)
        sys.exit(error.exit_status)
    start_thread(_end_when_orphaned, mailbox)
    _answer(mailbox, partial(_connect, "auto"), cache)


def _connect(address: str, temporary_folder: str = "") -> None:
    if ray.is_initialized():
        return
    if address == EMBEDDED_ADDRESS:
        _start_embedded_ray(Path(temporary_folder))
    else:
        _join_cluster(address)
    return_to_user_home()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())  # Ray's handler prints a stack at every stop


def _start_embedded_ray(temporary_folder: Path) -> None:
    # Ray would start an autoscaler and, even with no dashboard, wait seconds for the dashboard's server.
    for method in ("start_monitor", "start_api_server"):
        setattr(Node, method, lambda *args, **kwargs: None)
    # Ray counts the machine's cores and a container's limit, but not the cores that Slurm or taskset allow.
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else None
    ray.init(
        EMBEDDED_ADDRESS,
        num_cpus=allowed if allowed != os.cpu_count() else None,
        include_dashboard=False,
        object_store_memory=OBJECT_STORE_BYTES,
        _temp_dir=ray_folder_in(temporary_folder),
    )


def _kill_embedded_ray(temporary_folder: str) -> NoReturn:
    """Ends Ray and this process at once. An orderly shutdown takes seconds, and Ray holds nothing worth saving."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(temporary_folder, ignore_errors=True)
    sys.stdout.flush()
    os._exit(0)


def _join_cluster(address: str) -> None:
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host, int(port)), timeout=10).close()
        ray.init(address)
    except (OSError, ValueError, RayError) as error:
        raise UserError(f"Cannot join the Ray cluster at {address}: {error}. Check --ray-address.") from None


def _answer(mailbox: Mailbox, connect: Callable[[], None], cache: Path | None = None) -> None:
    try:
        connect()
        value = _carry_out_request(mailbox, cache)
    except Exception as error:
        traceback.print_exc()
        mailbox.put_failure(RESULT, error)
    else:
        mailbox.put_value(RESULT, value)


def _carry_out_request(mailbox: Mailbox, cache: Path | None) -> Any:
    try:
        with mailbox.connected():
            return carry_out(*read_request(mailbox.get(REQUEST) or b"", cache))
    except RayTaskError as error:
        raise (explained(error.cause) or error) from None
    except RayError as error:
        raise TransientError(f"Ray lost a worker or a node ({type(error).__name__}).") from error


def _end_when_orphaned(mailbox: Mailbox) -> None:
    """Ends the job once the flow's heartbeat has stopped changing. Times would not do, since clocks differ."""
    last, heard_at = None, time.monotonic()
    while time.monotonic() - heard_at < ORPHAN_SECONDS:
        time.sleep(HEARTBEAT_SECONDS)
        with suppress(PipelineError, OSError):
            if (beat := mailbox.get(HEARTBEAT)) != last:
                last, heard_at = beat, time.monotonic()
    print("The flow that submitted this job has gone silent, so the job ends.", flush=True)
    os._exit(1)  # Ray frees all that a driver held


if __name__ == "__main__":
    gc.set_threshold(50_000)  # at the default, collections take a fifth of the time that libraries need to load
    match sys.argv[1:]:
        case ["serve", address, folder]:
            serve(address, folder)
        case ["job", url]:
            run_job(url)
        case ["heartbeat", url]:
            Mailbox(url).beat()
