"""A session gives the stages of one run their workspace, their store and their handle on Ray.

The open session is held in a context variable, so that several runs in one process each see their own.
"""

import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from bert_core import pause
from bert_core.cluster.jobs import Build, Job, carry_out
from bert_core.cluster.ray_handle import RayHandle
from bert_core.cluster.ray_jobs import RayJobs
from bert_core.errors import Paused, UserError
from bert_core.files import locked, write_text
from bert_core.hardware.devices import usable_devices
from bert_core.settings import Settings
from bert_core.storage.record import REPORT, RunRecord
from bert_core.storage.recorder import RunRecorder
from bert_core.storage.store import Builder, Output, Spec, partial_of
from bert_core.workspace import Workspace
from bert_pipeline.results import StageSummary

_current: ContextVar["Session"] = ContextVar("session")
_numbers = itertools.count(1)


class Session:
    def __init__(self, workspace: Workspace, ray: RayHandle | RayJobs) -> None:
        self.workspace = workspace
        self.store = workspace.store
        self.ray = ray
        self.stages: dict[str, StageSummary] = {}
        self.outputs_made = 0
        """This counts the outputs that were not cached."""
        self.recorder: RunRecorder | None = None
        """This keeps the record of a whole run. Stages that are used alone have none."""
        self._report_sections: dict[str, str] = {}

    def build(self, spec: Spec, name: str, builder: Builder) -> Output:
        """Returns the output of `spec`, which `builder` fills in this process unless it is cached.

        The run's record lists the output under `name`, which must start with the output's kind.
        """
        return self._find_or_make(spec, name, lambda: self.store.build(spec, builder))

    def run_job(
        self, spec: Spec, name: str, make_job: Callable[[Path], Job], *, is_large: bool = False, resume: bool = False
    ) -> Output:
        """Works as `build` does, but the output's folder is filled by the job that `make_job` returns for it.

        A small job runs in this process, unless Ray is there anyway. With `resume`, the job finds in its folder what
        an earlier attempt left.
        """

        def produce() -> None:
            job = make_job(partial_of(self.store.folder(spec.kind, spec.key)))
            needs_gpu = any(job.gpus) and usable_devices().number  # Only Ray's driver keeps to the GPUs that we lock.
            if is_large or needs_gpu or self.ray.address or self.ray.is_running:
                self.ray.call(job, Build(spec, resume))
            else:
                carry_out(job.model_copy(update={"store": self.store}), Build(spec, resume))

        return self._find_or_make(spec, name, produce)

    @contextmanager
    def recording(self, record: RunRecord) -> Iterator[None]:
        """Makes the stages inside the block those of one run, and keeps every other process out of its folder."""
        with locked(self.workspace.runs / record.name):
            self.recorder = RunRecorder.begin(self.workspace.runs, record.model_copy(deep=True))
            try:
                yield
                self.recorder.finish()
            finally:
                self.keep_log()
                self.recorder = None

    def keep_log(self) -> None:
        """Copies the log into the run's folder, unless everything was cached and the log has nothing to tell."""
        if self.recorder and self.outputs_made:
            kept = self.recorder.folder / "logs" / self.workspace.log_file.name
            if not kept.exists():  # A copy that is there stays as it is, since the backup may list it.
                kept.parent.mkdir(exist_ok=True)
                shutil.copyfile(self.workspace.log_file, kept)

    def add_to_report(self, section: str, markdown: str, *, leads: bool = False) -> None:
        """Adds or replaces a section. A run that stops before an earlier attempt did leaves that one's report alone."""
        if self.recorder and not self.recorder.is_revisit:
            if leads:
                self._report_sections = {section: markdown} | self._report_sections
            self._report_sections[section] = markdown
            sections = [f"# Run {self.recorder.record.name}", *self._report_sections.values()]
            write_text(self.recorder.folder / REPORT, "\n\n".join(sections) + "\n")

    def note_output(self, name: str, key: str) -> None:
        if self.recorder:
            self.recorder.note_output(name, key)

    def note_stage(self, stage: str, seconds: float, path: str | None, *, cached: bool) -> None:
        """Adds up a stage's attempts, since a retry or a repair passes through it again."""
        earlier = self.stages.get(stage, StageSummary(cached=True))
        seconds = round(earlier.seconds + seconds, 2)
        self.stages[stage] = StageSummary(cached=cached and earlier.cached, seconds=seconds, path=path)

    def _find_or_make(self, spec: Spec, name: str, produce: Callable[[], object]) -> Output:
        if not (output := self.store.find(spec)):
            if pause.is_requested():
                raise Paused(f"Paused before {name}. The same command continues from there.")
            self.outputs_made += 1
            produce()
            output = self.store.get(spec.kind, spec.key)
        self.note_output(name, spec.key)
        return output


def current_session() -> Session:
    if not (session := _current.get(None)):
        raise UserError("A stage needs a session. Call it inside `with tasks.session(options):`.")
    return session


@contextmanager
def open_session(settings: Settings, workspace: Workspace) -> Iterator[Session]:
    """Makes a new session the current one. Ray starts at the first job that needs it, and stops at the end."""
    if (number := next(_numbers)) > 1:  # The first session shares its log with the command that opened it.
        workspace = replace(workspace, log_name=f"{workspace.log_name}-{number}")
    address = settings.ray_address
    ray = RayJobs(workspace, address) if address and settings.uses_jobs_api else RayHandle(workspace, address)
    with workspace.in_use(), closing(ray):
        token = _current.set(session := Session(workspace, ray))
        try:
            yield session
        finally:
            _current.reset(token)
