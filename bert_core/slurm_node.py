"""Runs one node of the Ray cluster that `deployments/slurm/run.sbatch` starts, until standard input is closed.

Usage, under srun: slurm_node HEAD:PORT
"""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from bert_core.cluster.ray_isolation import OBJECT_STORE_BYTES, prepare_private_home, ray_folder_in
from bert_core.processes.child import python_module
from bert_core.processes.temporary_folders import TemporaryFolder


def serve(address: str) -> int:
    # Slurm announces a preemption by SIGTERM to the job's steps, and Ray would end before training has saved.
    # A blocked signal stays blocked in all that we start, whatever handlers those install.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    folder = TemporaryFolder()
    command = [*python_module("ray.scripts.scripts", "start", "--block"), *_role(address)]
    command += ["--num-cpus", os.environ["SLURM_CPUS_ON_NODE"], "--object-store-memory", str(OBJECT_STORE_BYTES)]
    command += ["--temp-dir", ray_folder_in(folder.path)]
    environment = os.environ | prepare_private_home(folder.path)
    ray = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    try:
        while ray.poll() is None:
            if select.select([sys.stdin], [], [], 0.5)[0]:
                return 0
            if signal.sigtimedwait([signal.SIGTERM], 0):
                _signal_batch_script()
        return ray.returncode
    finally:
        ray.kill()  # Ray's other processes share its fate
        ray.wait()
        folder.remove()


def _role(address: str) -> list[str]:
    """Returns the options that make the first node the head. Any other node waits for the head, and joins it."""
    host, _, port = address.rpartition(":")
    if os.environ["SLURM_NODEID"] == "0":
        return ["--head", "--node-ip-address", host, "--port", port, "--include-dashboard", "false"]
    while True:
        with suppress(OSError), socket.create_connection((host, int(port))):
            return ["--address", address]
        time.sleep(1)


def _signal_batch_script() -> None:
    """Passes a preemption on to the batch script. During a cancel this fails harmlessly, since Slurm signals it."""
    subprocess.run(
        ["scancel", "--batch", "--signal=USR1", os.environ["SLURM_JOB_ID"]], capture_output=True, check=False
    )


if __name__ == "__main__":
    sys.exit(serve(sys.argv[1]))
