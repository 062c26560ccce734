"""Runs work that is cut into parts: as Ray tasks inside Ray's driver, and as a plain loop anywhere else."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from bert_core import pause
from bert_core.cluster.mailbox import PAUSABLE, STEPPING, Mailbox
from bert_core.cluster.ray_isolation import return_to_user_home
from bert_core.errors import Paused
from bert_core.events import Event, Notice, Progress, emit, listening

Part = TypeVar("Part")
Result = TypeVar("Result")

EMBEDDED_VARIABLE = "BERT_PIPELINE_EMBEDDED_RAY"
"""The handle sets this in the driver of a Ray that it has started on this machine."""
NO_SHARED_DISK_VARIABLE = "BERT_PIPELINE_NO_SHARED_DISK"
"""The handle sets this in a job whose machines have no folder in common but S3."""
QUEUED_TASKS = 256
"""Beyond two for each core, Ray is given this many tasks at a time, since each wait for a result looks at all."""

_is_ray_task = False


def is_ray_task() -> bool:
    """Tells whether this process is a Ray task. Such a task should keep to the cores that Ray has given it."""
    return _is_ray_task


def cores_of_task() -> int | None:
    """Returns the number of cores that Ray has given this task, or None outside a task."""
    return int(sys.modules["ray"].get_runtime_context().get_assigned_resources()["CPU"]) if _is_ray_task else None


def map_parts(
    function: Callable[[Part], Result],
    parts: Sequence[Part],
    label: str,
    unit: str,
    *,
    gpu: bool = False,
    beside_driver: bool = False,
    shares_cores: bool = False,
    pause_through: str | None = None,
) -> list[Result]:
    """Calls the function on each part, reports progress, and returns the results in the order of the parts.

    The options concern Ray tasks, which by default run anywhere, on one core each:
    - With `gpu`, each takes a GPU if the cluster has any.
    - With `beside_driver`, they can all write into one folder. Without a shared disk, they stay on this machine.
    - With `shares_cores`, a few parts divide all cores among them.
    - `pause_through` is the job's mailbox. Each part then sees a request to pause, and `Paused` is raised only when
      all parts have stopped.
    """
    if pause_through:
        Mailbox(pause_through).put(STEPPING, PAUSABLE)
        function = partial(_run_pausable, Mailbox(pause_through), function)
    is_on_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    options = _task_options(len(parts), gpu, beside_driver, shares_cores) if is_on_ray else None
    finished = _as_ray_tasks(function, parts, options) if options else enumerate(map(function, parts))
    results: dict[int, Result] = {}
    emit(Progress(label=label, done=0, total=len(parts), unit=unit))
    for index, result in finished:
        results[index] = result
        emit(Progress(label=label, done=len(results), total=len(parts), unit=unit))
    return [results[index] for index in range(len(parts))]


def _task_options(parts: int, gpu: bool, beside_driver: bool, shares_cores: bool) -> dict[str, Any] | None:
    """Returns the options of the Ray tasks, or None if the driver should do the work itself."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    gpus = int(gpu and ray.cluster_resources().get("GPU", 0) > 0)
    if shares_cores and parts == 1 and not gpus and os.environ.get(EMBEDDED_VARIABLE):
        return None  # a task would get the same cores, and have to import everything again
    options: dict[str, Any] = {"num_gpus": gpus, "num_cpus": _cores_each(parts) if shares_cores else 1}
    if beside_driver and os.environ.get(NO_SHARED_DISK_VARIABLE):
        here = ray.get_runtime_context().get_node_id()
        if not any(node["NodeID"] == here and node["Resources"].get("CPU", 0) >= 1 for node in ray.nodes()):
            return None
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(here, soft=False)
    return options


def _cores_each(parts: int) -> int:
    """Divides the cores of the smallest machine among the parts that each machine gets."""
    import ray

    cores = [each for node in ray.nodes() if node["Alive"] and (each := int(node["Resources"].get("CPU", 0)))] or [1]
    return max(1, min(cores) // math.ceil(parts / len(cores)))


def _as_ray_tasks(
    function: Callable[[Part], Result], parts: Sequence[Part], options: dict[str, Any]
) -> Iterator[tuple[int, Result]]:
    import ray

    # Only if Ray is told of the GPU here, and not in `.options`, does it end the process, which frees the GPU's memory.
    task = ray.remote(**options)(_run_part)
    shared = ray.put(function)
    waiting = deque(enumerate(parts))
    pending: dict[Any, int] = {}
    paused, most = [], QUEUED_TASKS
    while waiting or pending:
        if waiting and len(pending) <= most - QUEUED_TASKS // 2:
            most = QUEUED_TASKS + 2 * int(ray.cluster_resources().get("CPU", 0))  # The cluster may have grown.
            while waiting and len(pending) < most:
                index, part = waiting.popleft()
                pending[task.remote(shared, part)] = index
        (ready,), _ = ray.wait(list(pending), num_returns=1)
        result, notices = ray.get(ready)
        for notice in notices:
            emit(notice)
        index = pending.pop(ready)
        if isinstance(result, Paused):
            paused.append(result)
        else:
            yield index, result
    if paused:
        raise paused[0]


def _run_pausable(mailbox: Mailbox, function: Callable[[Part], Result], part: Part) -> Result:
    with mailbox.connected(sends_events=False):
        if pause.is_requested():
            raise Paused("Paused. The same command continues from there.")
        return function(part)


def _run_part(function: Callable[[Any], Any], part: Any) -> tuple[Any, list[Event]]:
    """Runs as a Ray task, and returns the part's result with its notices."""
    global _is_ray_task
    _is_ray_task = True
    return_to_user_home()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    events: list[Event] = []
    with listening(events.append):
        try:
            result = function(part)
        except Paused as paused:  # as a failure, it would end the job before the other parts have saved their state
            result = paused
    return result, [event for event in events if isinstance(event, Notice)]
