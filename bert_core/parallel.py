"""One function for work in parts: Ray tasks inside the Ray driver, and a plain loop anywhere else."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from bert_core.events import Event, Notice, Progress, emit, listening
from bert_core.ray_handle import return_to_user_home

Part = TypeVar("Part")
Result = TypeVar("Result")

_is_ray_task = False


def is_ray_task() -> bool:
    """Ray gives each task one core, and a library's own threads would only fight over it."""
    return _is_ray_task


def map_parts(
    function: Callable[[Part], Result], parts: Sequence[Part], label: str, unit: str, *, gpu: bool = False
) -> list[Result]:
    """The results in the order of `parts`. With `gpu`, each task takes one if the cluster has any."""
    on_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    finished = _as_ray_tasks(function, parts, gpu) if on_ray else enumerate(map(function, parts))
    results: dict[int, Result] = {}
    emit(Progress(label=label, done=0, total=len(parts), unit=unit))
    for index, result in finished:
        results[index] = result
        emit(Progress(label=label, done=len(results), total=len(parts), unit=unit))
    return [results[index] for index in range(len(parts))]


def _as_ray_tasks(function: Callable[[Part], Result], parts: Sequence[Part], gpu: bool) -> Iterator[tuple[int, Result]]:
    import ray

    task = ray.remote(_run_part).options(num_gpus=int(gpu and ray.cluster_resources().get("GPU", 0) > 0))
    shared = ray.put(function)
    pending = {task.remote(shared, part): index for index, part in enumerate(parts)}
    while pending:
        (ready,), _ = ray.wait(list(pending), num_returns=1)
        result, notices = ray.get(ready)
        for notice in notices:
            emit(notice)
        yield pending.pop(ready), result


def _run_part(function: Callable[[Any], Any], part: Any) -> tuple[Any, list[Event]]:
    global _is_ray_task
    _is_ray_task = True
    return_to_user_home()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    events: list[Event] = []
    with listening(events.append):
        return function(part), [event for event in events if isinstance(event, Notice)]
