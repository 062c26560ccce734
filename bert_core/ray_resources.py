"""What a Ray cluster has to train on, or can grow to. It runs in the driver."""

import os

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bert_core.errors import PipelineError
from bert_core.events import say
from bert_core.hardware import ACCELERATORS, UNKNOWN_CAPABILITY, Devices, probe_devices
from bert_core.jobs import Job

WAIT_MINUTES = 30


def cluster_devices(job: Job) -> Devices:
    """Ray calls NVIDIA's and Intel's cards alike GPU, so torch is asked, on a node that has one."""
    present = ray.cluster_resources()
    possible = ray._private.state.state.get_max_resources_from_cluster_config() or {}  # the autoscaler's limits
    for kind, (resource, *_) in ACCELERATORS.items():
        number = int(max(present.get(resource, 0), possible.get(resource, 0)))
        if present.get(resource):
            nodes = (node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource))
            there = NodeAffinitySchedulingStrategy(next(nodes)["NodeID"], soft=False)
            found = ray.get(ray.remote(_devices_here).options(num_cpus=0, scheduling_strategy=there).remote())
            return found._replace(number=number) if found.number else found
        if number:  # no node is started just to be asked
            return Devices(kind, number, UNKNOWN_CAPABILITY)
    return Devices()


def wait_for(resource: str, count: int) -> None:
    """Asks the autoscaler for what is missing, and gives up in the end, which Ray never would."""
    if (present := int(ray.cluster_resources().get(resource, 0))) >= count:
        return
    say(f"Waiting up to {WAIT_MINUTES} minutes for the cluster to grow from {present} to {count} {resource}s")
    reservation = placement_group([{resource: 1}] * count)
    try:
        if not reservation.wait(60 * WAIT_MINUTES):
            raise PipelineError(f"The cluster did not grow to {count} {resource}s. Check its autoscaler and quotas.")
    finally:
        remove_placement_group(reservation)


def _devices_here() -> Devices:
    """Ray may hide the devices from a task that reserves none."""
    return probe_devices({name: value for name, value in os.environ.items() if value})
