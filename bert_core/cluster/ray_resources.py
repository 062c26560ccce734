"""Asks a Ray cluster, from its driver, which devices it has or can grow to, and waits for them."""

import math
import os
import time

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bert_core.errors import PipelineError
from bert_core.events import say
from bert_core.hardware.devices import ACCELERATORS, UNKNOWN_CAPABILITY, Devices, probe_devices

QUIET_SECONDS, REMINDER_SECONDS = 10, 60


def cluster_devices() -> Devices:
    """Returns the cluster's accelerators. Ray calls every make a GPU, so torch is asked on a node that has one."""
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


def wait_for(resource: str, count: int, minutes: float) -> None:
    """Asks the autoscaler for what is missing or taken, and gives up in the end, which Ray never would."""
    reservation, deadline = placement_group([{resource: 1}] * count), time.monotonic() + 60 * minutes
    try:
        patience = QUIET_SECONDS
        while not reservation.wait(max(1, min(patience, deadline - time.monotonic()))):
            free = int(ray.available_resources().get(resource, 0))
            present = int(ray.cluster_resources().get(resource, 0))
            state = f"{count} {resource}s are needed, and {free} of the cluster's {present} are free"
            if (left := deadline - time.monotonic()) <= 0:
                raise PipelineError(
                    f"After {minutes:g} minutes, {state}. Check its other jobs, its autoscaler and its quotas, "
                    "or raise train.wait_minutes."
                )
            say(f"Waiting for resources, {math.ceil(left / 60)} more minutes at most: {state}")
            patience = REMINDER_SECONDS
    finally:
        remove_placement_group(reservation)


def _devices_here() -> Devices:
    """Probes this node. Ray hides the devices from a task that reserves none, by variables that are left out here."""
    return probe_devices({name: value for name, value in os.environ.items() if value})
