"""The one entry point onto Ray: connects, then serves each job whose folder is named on standard input."""

import inspect
import json
import os
import pkgutil
import shutil
import signal
import socket
import sys
import traceback
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bert_core.errors import PassingFault, UserError, explained
from bert_core.events import EventFile, listening
from bert_core.files import write_json
from bert_core.hardware import ACCELERATORS, Devices, probe_devices
from bert_core.ray_handle import EVENTS, REQUEST, RESULT, Job, return_to_user_home

OBJECT_STORE_BYTES = 200 << 20  # tasks exchange paths, not data


def cluster_devices(job: Job) -> Devices:
    """Ray calls NVIDIA's and Intel's cards alike GPU, so torch is asked, on a node that has one."""
    resources = ray.cluster_resources()
    for resource in dict.fromkeys(accelerator.ray_resource for accelerator in ACCELERATORS.values()):
        if resources.get(resource):
            nodes = (node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource))
            there = NodeAffinitySchedulingStrategy(next(nodes)["NodeID"], soft=False)
            found = ray.get(ray.remote(_devices_here).options(num_cpus=0, scheduling_strategy=there).remote())
            return found._replace(number=int(resources[resource])) if found.number else found
    return Devices()


def _devices_here() -> Devices:
    """Ray may hide the devices from a task that reserves none."""
    return probe_devices({name: value for name, value in os.environ.items() if value})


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
            _temp_dir=temporary_folder,
        )
        return
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host, int(port)), timeout=10).close()
        ray.init(address)
    except (OSError, ValueError, RayError) as error:
        raise UserError(f"Cannot join the Ray cluster at {address}: {error}. Check --ray-address.") from None


def run_job(folder: Path) -> Any:
    request = json.loads((folder / REQUEST).read_bytes())
    function = pkgutil.resolve_name(request["function"])
    job_type = inspect.signature(function).parameters["job"].annotation
    try:
        with listening(EventFile(folder / EVENTS).write):
            return function(job_type.model_validate(request["job"]))
    except RayTaskError as error:
        raise (explained(error.cause) or error) from None
    except RayError as error:
        raise PassingFault(f"Ray lost a worker or a node ({type(error).__name__}).") from error


def serve(address: str, temporary_folder: str) -> None:
    try:
        for line in sys.stdin.buffer:
            folder = Path(os.fsdecode(line.removesuffix(b"\n")))
            try:
                if not ray.is_initialized():
                    connect(address, temporary_folder)
                    return_to_user_home()
                    # Ray's own handler would print a stack dump at every ordinary stop.
                    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())
                result = {"value": run_job(folder)}
            except Exception as error:
                traceback.print_exc()
                failure = explained(error) or error
                result = {"error": type(failure).__name__, "message": str(failure)}
            write_json(folder / RESULT, result)
    finally:
        ray.shutdown()
        shutil.rmtree(temporary_folder, ignore_errors=True)  # the handle does too, unless it was killed


if __name__ == "__main__":
    serve(*sys.argv[1:])
