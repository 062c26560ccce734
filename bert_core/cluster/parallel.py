"""One function for work in parts: Ray tasks inside the Ray driver, and a plain loop anywhere else."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from bert_core import pause
from bert_core.cluster.mailbox import PAUSABLE, STEPPING, Mailbox
from bert_core.cluster.private_ray import return_to_user_home
from bert_core.cluster.ray_handle import APART_VARIABLE
from bert_core.errors import Paused
from bert_core.events import Event, Notice, Progress, emit, listening

Part = TypeVar("Part")
Result = TypeVar("Result")

_is_ray_task = False


def is_ray_task() -> bool:
    """Ray gives each task one core, and a library's own threads would only fight over it."""
    return _is_ray_task


def cores_of_task() -> int | None:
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
    """The results in the order of `parts`. With `gpu`, each task takes one if the cluster has any.

    Parts that write into one folder run `beside_driver`: on its machine, unless all machines share a disk.
    A task has one core, unless it `shares_cores`: then a few parts divide all among them.
    Parts that can pause get the job's mailbox as `pause_through`. Each then sees the run's request to pause, and
    `Paused` is raised only when all have stopped.
    """
    on_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    options = _task_options(gpu, beside_driver) if on_ray else None
    if options and shares_cores:
        options["num_cpus"] = _cores_each(len(parts))
    if pause_through:
        Mailbox(pause_through).put(STEPPING, PAUSABLE)
        function = partial(_run_pausable, Mailbox(pause_through), function)
    finished = _as_ray_tasks(function, parts, options) if options else enumerate(map(function, parts))
    results: dict[int, Result] = {}
    emit(Progress(label=label, done=0, total=len(parts), unit=unit))
    for index, result in finished:
        results[index] = result
        emit(Progress(label=label, done=len(results), total=len(parts), unit=unit))
    return [results[index] for index in range(len(parts))]


def _task_options(gpu: bool, beside_driver: bool) -> dict[str, Any] | None:
    """None if the work must stay on a machine that gives Ray no cores."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if not (beside_driver and os.environ.get(APART_VARIABLE)):
        return {"num_gpus": int(gpu and ray.cluster_resources().get("GPU", 0) > 0)}
    here = ray.get_runtime_context().get_node_id()
    has_cores = any(node["NodeID"] == here and node["Resources"].get("CPU", 0) >= 1 for node in ray.nodes())
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(here, soft=False)} if has_cores else None


def _cores_each(parts: int) -> int:
    import ray

    cores = [each for node in ray.nodes() if node["Alive"] and (each := int(node["Resources"].get("CPU", 0)))] or [1]
    return max(1, min(cores) // -(-parts // len(cores)))


def _as_ray_tasks(
    function: Callable[[Part], Result], parts: Sequence[Part], options: dict[str, Any]
) -> Iterator[tuple[int, Result]]:
    import ray

    # Only if Ray is told of the GPU here, and not in `.options`, does it end the process, which frees the GPU's memory.
    task = ray.remote(**options)(_run_part)
    shared = ray.put(function)
    pending = {task.remote(shared, part): index for index, part in enumerate(parts)}
    paused = []
    while pending:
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
