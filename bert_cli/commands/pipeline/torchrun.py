"""Starts torchrun on this node, with its rendezvous in a private folder instead of on a port."""

import fcntl
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from bert_core.cluster.job_watcher import LAST_CHECKPOINT_SECONDS
from bert_core.hardware.devices import ONE_MACHINE
from bert_core.hardware.gpu_locks import GpuLocks
from bert_core.processes.child import python_module
from bert_core.processes.temporary_folders import TemporaryFolder

FOLDER_VARIABLE = "BERT_PIPELINE_RENDEZVOUS"
"""This variable names the folder in which the workers meet."""
HEARTBEAT_SECONDS = 20
"""Each node's heartbeat adds to the rendezvous file. A node that misses three is taken for gone."""


def is_one_machine() -> bool:
    return os.environ.get("PET_NNODES", "1") in ("1", "1:1")


def become_torchrun(workers: int, gpus: GpuLocks, shared_folder: Path) -> NoReturn:
    """Replaces this process by torchrun, which starts the same command again for each rank.

    torchrun reads its other options from `PET_*` variables. `workers` and `gpus` belong to this node.
    Several nodes meet in `shared_folder`, which outlives any one of them.
    """
    folder = TemporaryFolder().path if is_one_machine() else enter_shared(shared_folder)
    rendezvous = f"keep_alive_interval={HEARTBEAT_SECONDS}"
    if given := os.environ.get("PET_RDZV_CONF"):
        rendezvous += f",{given}"
    options = ["--rdzv-backend=c10d", f"--rdzv-endpoint={folder}/nodes", f"--rdzv-conf={rendezvous},store_type=file"]
    environment = {name: value for name, value in os.environ.items() if name != "PET_STANDALONE"} | gpus.environment
    environment.setdefault("PET_NPROC_PER_NODE", str(workers))
    environment.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(LAST_CHECKPOINT_SECONDS))
    environment |= {
        FOLDER_VARIABLE: str(folder),
        "PYTHONSAFEPATH": "1",  # a `tasks.py` in the current folder must not shadow ours
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",  # or torchrun would open a TCP store for the workers
    }
    if is_one_machine():
        environment |= ONE_MACHINE | {"PET_LOCAL_ADDR": "127.0.0.1"}
    command = python_module("torch.distributed.run", *options, "--module", "--", "bert_cli", *sys.argv[1:])
    os.execve(command[0], command, environment)


def enter_shared(folder: Path) -> Path:
    """Holds a shared lock on the folder until this process ends, through `exec` too.

    The first node to come empties it: torchrun refuses to meet in a rendezvous that an earlier group has closed.
    """
    folder.parent.mkdir(exist_ok=True)
    lock = os.open(folder.with_name(f"{folder.name}.lock"), os.O_RDWR | os.O_CREAT, 0o600)
    os.set_inheritable(lock, True)
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder, ignore_errors=True)
    fcntl.flock(lock, fcntl.LOCK_SH)
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder
