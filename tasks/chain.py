"""Prefect tasks, one after the other."""

from collections.abc import Callable
from typing import Any, TypeVar

from prefect import State, Task
from prefect.cache_policies import NO_CACHE

from bert_core.errors import TransientError
from bert_core.events import warn
from bert_core.storage.store import Output, Spec
from bert_core.workspace import Workspace
from tasks.withdrawal import stop_if_withdrawn

RETRY_DELAYS = [1.0, 5.0, 25.0]
OUTAGE_DELAYS = [*RETRY_DELAYS, *[60.0] * 30]
"""For the backup, which has nothing better to do than to wait for S3."""

Result = TypeVar("Result")


class Chain:
    def __init__(self, workspace: Workspace) -> None:
        self.store, self._results = workspace.store, workspace.prefect / "results"
        self._last_task: State[Any] | None = None

    def task(self, name: str, work: Callable[[], Result], delays: list[float] = RETRY_DELAYS, **options: Any) -> Result:
        """Runs `work` as a Prefect task that follows the one before, and is retried on passing faults only."""

        def attempt() -> Result:
            stop_if_withdrawn()
            return work()

        def should_retry(task: Any, task_run: Any, state: State[Any]) -> bool:
            if isinstance(state.data, TransientError) and task_run.run_count <= len(delays):
                warn(f"{state.data} Trying again in {delays[task_run.run_count - 1]:.0f} s.")
            return isinstance(state.data, TransientError)

        prefect_task: Any = Task(
            attempt,
            name=name,
            task_run_name=name,
            retries=len(delays),
            retry_delay_seconds=delays,
            retry_condition_fn=should_retry,
            **(options or {"cache_policy": NO_CACHE, "persist_result": False}),
        )
        state = prefect_task(return_state=True, wait_for=[self._last_task] if self._last_task else None)
        result: Result = state.result()
        self._last_task = state
        return result

    def cached_task(self, name: str, spec: Spec, produce: Callable[[], object]) -> Output:
        """Prefect's cache has the store's key, and a hit counts only while the manifest holds."""

        def attempt() -> str:
            if not self.store.find(spec):  # a job may have finished while its stage waited to be retried
                produce()
            return spec.key

        self.task(
            name,
            attempt,
            cache_key_fn=lambda context, parameters: f"{spec.kind}-{spec.key}",
            refresh_cache=not self.store.find(spec),
            persist_result=True,
            result_storage=self._results,
            result_serializer="json",
        )
        return self.store.get(spec.kind, spec.key)
