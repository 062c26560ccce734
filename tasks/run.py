"""One run of the flow: what its stages share, and the Prefect task around each of them."""

import shutil
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from prefect import State, Task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment

from bert_core import pause
from bert_core.errors import PassingFault, Paused
from bert_core.events import say, warn
from bert_core.files import write_text
from bert_core.hardware import Devices, Workers, choose_workers, usable_devices
from bert_core.jobs import Build, Job, carry_out
from bert_core.manifest import Counters
from bert_core.ray_handle import RayHandle
from bert_core.ray_jobs import RayJobs
from bert_core.record import REPORT, UNFINISHED, RunRecord, in_phase, release_pins
from bert_core.settings import STAGES, Settings
from bert_core.store import Builder, Output, Spec, partial_of
from bert_core.workspace import Workspace
from corpus.shards import EMITTED
from tasks.artifacts import publish_markdown
from tasks.handover import Handover
from tasks.plan import Plan, make_plan, require_absolute_paths
from training.jobs import MODEL

RETRY_DELAYS = [1.0, 5.0, 25.0]
CHECK_RETRY_DELAYS = [1.0, 3.0]
"""Someone is waiting to hear whether the run has started."""

Result = TypeVar("Result")


@dataclass
class StageResult:
    cached: bool = False
    seconds: float = 0.0
    path: str | None = None
    skipped: bool = False


def open_ray(settings: Settings, workspace: Workspace) -> RayHandle | RayJobs:
    if settings.ray_address and settings.uses_jobs_api:
        return RayJobs(workspace, settings.ray_address)
    return RayHandle(workspace, settings.ray_address)


class Run:
    def __init__(self, settings: Settings, workspace: Workspace, ray: RayHandle | RayJobs) -> None:
        self.settings = settings
        self.workspace = workspace
        self.store = workspace.store
        self.ray = ray
        self.handover = Handover(self.store, ray.is_apart)
        self.measured: Counters = {"tasks": {}}
        self.outputs: dict[str, Output] = {}
        self.stages: dict[str, StageResult] = {}
        self._report: dict[str, str] = {}
        self._has_worked = False
        self._last_task: State[Any] | None = None

        if settings.note:
            say(settings.note)
        self.plan: Plan = self.as_task("check", self._check, CHECK_RETRY_DELAYS)
        self.record = self.plan.record
        self.folder = workspace.runs / self.record.name
        earlier = _earlier_record(self.folder)
        self.record.outputs = earlier.outputs if earlier else {}
        # Going over the first stages again must not cut back what a longer run has recorded.
        self._is_revisit = bool(earlier and STAGES.index(settings.until) < STAGES.index(earlier.settings["until"]))
        if earlier and self._is_revisit:
            self.record.settings = earlier.settings
        self.record.write(self.folder)
        if not self._is_revisit:
            (self.folder / UNFINISHED).write_text("")

    def as_task(
        self, name: str, work: Callable[[], Result], delays: list[float] = RETRY_DELAYS, **options: Any
    ) -> Result:
        """Runs `work` as a Prefect task that follows the one before, and is retried on passing faults only."""

        def attempt() -> Result:
            return work()

        def should_retry(task: Any, task_run: Any, state: State[Any]) -> bool:
            if isinstance(state.data, PassingFault) and task_run.run_count <= len(delays):
                warn(f"{state.data} Trying again in {delays[task_run.run_count - 1]:.0f} s.")
            return isinstance(state.data, PassingFault)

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

    def cached_stage(self, spec: Spec, builder: Builder, *, phase: int = 0) -> Output:
        return self._stage(spec, lambda: self.store.build(spec, builder), phase)

    def job_stage(
        self,
        spec: Spec,
        function: str,
        job_into: Callable[[Path], Job],
        *,
        is_large: bool,
        resume: bool = False,
        phase: int = 0,
    ) -> Output:
        """On Ray if that pays, or if it is running anyway. The result is the same."""

        def produce() -> None:
            job = job_into(partial_of(self.store.folder(spec.kind, spec.key))).model_copy(update={"store": self.store})
            on_ray = is_large or self.settings.ray_address or self.ray.is_running
            (self.ray.call if on_ray else carry_out)(function, job, Build(spec, resume))

        return self._stage(spec, produce, phase)

    def finish_stage(self, stage: str, cached: bool, started: float, path: str) -> None:
        earlier = self.stages.get(stage, StageResult(cached=True))  # a repair passes through the stages again
        seconds = round(earlier.seconds + time.monotonic() - started, 2)
        self.stages[stage] = StageResult(cached and earlier.cached, seconds, path)

    def remember(self, kind: str, key: str) -> None:
        self.record.outputs[kind] = key
        self.record.write(self.folder)

    def describe(self, stage: str, markdown: str, phase: int = 0) -> None:
        """The same text goes to the Prefect UI and into the run's report."""
        if phase:
            markdown = markdown.replace("\n", f", phase {phase + 1}\n", 1)
        publish_markdown(in_phase(stage, phase), markdown)
        self._report[in_phase(stage, phase)] = markdown
        if not self._is_revisit:
            sections = [f"# Run {self.record.name}", *self._report.values()]
            write_text(self.folder / REPORT, "\n\n".join(sections) + "\n")

    def keep_log(self) -> None:
        """Copies the log into the run's folder, once, unless all was cached and it has nothing to tell."""
        kept = self.folder / "logs" / self.workspace.log_file.name
        if self._has_worked and not kept.exists():
            kept.parent.mkdir(exist_ok=True)
            shutil.copyfile(self.workspace.log_file, kept)

    @cached_property
    def workers(self) -> Workers:
        if not self.settings.ray_address:
            return choose_workers(self.settings.train, usable_devices(), "this machine")
        devices = Devices(*self.ray.call("bert_core.ray_resources:cluster_devices", Job()))
        return choose_workers(self.settings.train, devices, f"the Ray cluster at {self.settings.ray_address}")

    def release_pins(self) -> None:
        release_pins(self.workspace.runs, self.record.request)

    def finish(self) -> None:
        if self._is_revisit:
            return
        self.release_pins()
        if not self.settings.reaches("backup"):  # a later run goes on from here, with the same dump
            (self.folder / UNFINISHED).write_text(self.settings.until)

    def summary(self) -> dict[str, Any]:
        if "train" in self.outputs and self.store.url:
            self.outputs["train"].read_folder(MODEL)
        metrics = self.measured | (self.outputs["train"].counters if "train" in self.outputs else {})
        return {
            "status": "completed",
            "run": self.record.name,
            "model": str(self.outputs["train"].folder / MODEL) if "train" in self.outputs else None,
            "emitted": f"{self.outputs['emit'].location}/{EMITTED}" if "emit" in self.outputs else None,
            "report": str(self.folder / REPORT),
            "log": str(self.workspace.log_file),
            "stages": {stage: asdict(self.stages.get(stage, StageResult(skipped=True))) for stage in STAGES},
            "metrics": metrics | ({"tasks": self.outputs["evaluate"].counters} if "evaluate" in self.outputs else {}),
        }

    def _check(self) -> Plan:
        if deployment.id:
            require_absolute_paths(self.settings)
        plan = make_plan(self.settings, self.workspace)
        earlier = _earlier_record(self.workspace.runs / plan.record.name)
        is_trained = earlier and "train" in earlier.outputs
        if self.settings.trains and not is_trained:
            _ = self.workers
        return plan

    def _stage(self, spec: Spec, produce: Callable[[], object], phase: int) -> Output:
        """Prefect's cache has the store's key, and a hit counts only while the manifest holds."""
        started = time.monotonic()
        cached = self.store.find(spec) is not None
        self._has_worked |= not cached
        name = in_phase(spec.kind, phase)
        if pause.requested.is_set() and not cached:
            raise Paused(f"Paused before {name}. The same command continues from there.")

        def attempt() -> str:
            if not self.store.find(spec):  # a job may have finished while its stage waited to be retried
                produce()
            return spec.key

        self.as_task(
            name,
            attempt,
            cache_key_fn=lambda context, parameters: f"{spec.kind}-{spec.key}",
            refresh_cache=not cached,
            persist_result=True,
            result_storage=self.workspace.prefect / "results",
            result_serializer="json",
        )
        output = self.outputs[name] = self.store.get(spec.kind, spec.key)
        self.remember(name, spec.key)
        self.finish_stage(spec.kind, cached, started, output.location)
        return output


def _earlier_record(folder: Path) -> RunRecord | None:
    try:
        return RunRecord.read(folder)
    except (FileNotFoundError, ValueError):
        return None
