"""One run of the flow: its locks, its record, and what its stages share."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from prefect.runtime import deployment

from bert_core import pause
from bert_core.backup.destinations import open_destination
from bert_core.backup.restore import restore_if_unfinished
from bert_core.cluster.jobs import Build, Job, carry_out
from bert_core.errors import Paused, PipelineError
from bert_core.events import say, warn
from bert_core.files import locked, write_text
from bert_core.hardware.devices import Workers
from bert_core.settings import STAGES, Settings
from bert_core.storage.manifest import Counters
from bert_core.storage.record import HTML_REPORT, REPORT, UNFINISHED, RunRecord, in_phase, release_pins
from bert_core.storage.store import Builder, Output, Spec, partial_of
from bert_core.workspace import Workspace
from bert_pipeline.cluster import Ray, find_workers, open_ray
from bert_pipeline.handover import Handover
from bert_pipeline.nightly.model_line import Attempt, ModelLine
from bert_pipeline.plan.check import Findings, check
from bert_pipeline.plan.keys import Specs
from bert_pipeline.plan.local_checks import require_absolute_paths
from bert_pipeline.reports import markdown as report
from bert_pipeline.reports.card_file import CARD
from bert_pipeline.scoring import kept_models
from corpus.shards import EMITTED
from tasks.artifacts import name_flow_run, publish_markdown
from tasks.chain import RETRY_DELAYS, Chain
from tasks.credentials import credentials_from
from training.jobs import MODEL

IMPATIENT_DELAYS = [1.0, 3.0]
"""Someone is waiting to hear whether the run has started."""


@dataclass
class StageResult:
    cached: bool = False
    seconds: float = 0.0
    path: str | None = None
    skipped: bool = False


@contextmanager
def open_run(settings: Settings) -> Iterator["Run"]:
    """Checked, and with nobody else writing its folder. The nights of one line of models take turns."""
    workspace = Workspace.current(settings.store)
    with ExitStack() as stack:
        stack.enter_context(credentials_from(settings.credentials_block))
        stack.enter_context(workspace.in_use())
        if settings.nightly:
            stack.enter_context(locked(workspace.models / ModelLine.name_of(settings)))
        run = Run(settings, workspace, stack.enter_context(closing(open_ray(settings, workspace))))
        if not (run.night and run.night.is_unchanged):
            stack.enter_context(locked(run.folder))
            stack.callback(run.keep_log)
            run.begin()
        yield run


class Run:
    def __init__(self, settings: Settings, workspace: Workspace, ray: Ray) -> None:
        self.settings = settings
        self.workspace = workspace
        self.store = workspace.store
        self.ray = ray
        self.chain = Chain(workspace)
        self.handover = Handover(self.store, ray.shares_no_disk)
        self.measured: Counters = {"tasks": {}}
        self.outputs: dict[str, Output] = {}
        self.stages: dict[str, StageResult] = {}
        self.baselines: Counters = {}
        """Their scores, by name."""
        self.verdict: str | None = None
        """The report's first sentence."""
        self.attempt: Attempt | None = None
        """Of a nightly run's gate."""
        self._report: dict[str, str] = {}
        self._has_worked = False
        self.is_revisit = False

        if settings.note:
            say(settings.note)
        self._findings = self.chain.task("check", self._check, RETRY_DELAYS if settings.nightly else IMPATIENT_DELAYS)
        assert self._findings.plan
        self.plan, self.night = self._findings.plan, self._findings.night
        self.specs = Specs(settings, self.plan, self.store, self.outputs)
        self.record = self.plan.record
        self.folder = workspace.runs / self.record.name
        name_flow_run(self.record.name)

    def begin(self) -> None:
        if earlier := RunRecord.find(self.folder):
            self.record.outputs, self.record.training = earlier.outputs, earlier.training
            # Going over the first stages again must not cut back what a longer run has recorded.
            self.is_revisit = STAGES.index(self.settings.until) < STAGES.index(earlier.settings["until"])
            if self.is_revisit:
                self.record.settings = earlier.settings
        self.record.write(self.folder)
        if not self.is_revisit:
            (self.folder / UNFINISHED).write_text("")

    def stage(self, spec: Spec, produce: Callable[[], object], name: str) -> Output:
        started = time.monotonic()
        cached = self.store.find(spec) is not None
        self._has_worked |= not cached
        if pause.requested.is_set() and not cached:
            raise Paused(f"Paused before {name}. The same command continues from there.")
        output = self.outputs[name] = self.chain.cached_task(name, spec, produce)
        self.remember(name, spec.key)
        self.finish_stage(name.partition("-phase")[0], cached, started, output.location)
        return output

    def cached_stage(self, spec: Spec, builder: Builder, *, phase: int = 0, name: str | None = None) -> Output:
        """A second output of its kind has a `name` that starts with the kind and a dash."""
        return self.stage(spec, lambda: self.store.build(spec, builder), name or in_phase(spec.kind, phase))

    def job_stage(
        self,
        spec: Spec,
        function: str,
        job_into: Callable[[Path], Job],
        *,
        is_large: bool = False,
        resume: bool = False,
        phase: int = 0,
        name: str | None = None,
    ) -> Output:
        """On Ray if that pays, or if it is running anyway. The result is the same."""

        def produce() -> None:
            job = job_into(partial_of(self.store.folder(spec.kind, spec.key))).model_copy(update={"store": self.store})
            on_ray = is_large or self.settings.ray_address or self.ray.is_running
            (self.ray.call if on_ray else carry_out)(function, job, Build(spec, resume))

        return self.stage(spec, produce, name or in_phase(spec.kind, phase))

    def finish_stage(self, stage: str, cached: bool, started: float, path: str) -> None:
        earlier = self.stages.get(stage, StageResult(cached=True))  # a repair passes through the stages again
        seconds = round(earlier.seconds + time.monotonic() - started, 2)
        self.stages[stage] = StageResult(cached and earlier.cached, seconds, path)

    def remember(self, kind: str, key: str) -> None:
        self.record.outputs[kind] = key
        self.record.write(self.folder)

    def describe(self, stage: str, markdown: str, phase: int = 0) -> None:
        """Adds the text to the run's report, and sends it without its excerpts to the Prefect UI."""
        if phase:
            markdown = markdown.replace("\n", f", phase {phase + 1}\n", 1)
        publish_markdown(in_phase(stage, phase), markdown)
        self._report[in_phase(stage, phase)] = markdown
        if not self.is_revisit:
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
        return self._findings.workers or find_workers(self.settings, self.ray)[0]

    def release_pins(self) -> None:
        release_pins(self.workspace.runs, self.record.request)

    def finish(self) -> None:
        if self.is_revisit:
            return
        self.release_pins()
        if not self.settings.reaches("backup"):  # a later run goes on from here, with the same dump
            (self.folder / UNFINISHED).write_text(self.settings.until)

    def summary(self) -> dict[str, Any]:
        if "train" in self.outputs and self.store.url:
            self.outputs["train"].read_folder(MODEL)
        metrics = self.measured | (self.outputs["train"].counters if "train" in self.outputs else {})
        if scores := self.outputs.get("evaluate"):
            metrics |= {"tasks": scores.counters, "baselines": self.baselines, "fine_tuned": kept_models(scores)}
        files = {"report": REPORT, "report_html": HTML_REPORT, "card": CARD}
        reports = {name: self.folder / file for name, file in files.items()}
        return {
            "status": "completed",
            "run": self.record.name,
            "verdict": self.verdict,
            "model": str(self.outputs["train"].folder / MODEL) if "train" in self.outputs else None,
            "emitted": f"{self.outputs['emit'].location}/{EMITTED}" if "emit" in self.outputs else None,
            **{name: str(file) if file.exists() else None for name, file in reports.items()},
            "log": str(self.workspace.log_file),
            "stages": {stage: asdict(self.stages.get(stage, StageResult(skipped=True))) for stage in STAGES},
            "metrics": metrics,
        }

    def _check(self) -> Findings:
        if deployment.id:
            require_absolute_paths(self.settings)
        findings = check(self.settings, self.workspace, self.ray)
        findings.problems.raise_any()
        assert findings.plan
        if findings.estimates:
            say(f"Expecting {findings.estimates}")
            publish_markdown("check", report.check(findings.rows()))
            self._take_over_from_backup(findings.plan.record.name, findings.plan.backup_url)
        return findings

    def _take_over_from_backup(self, name: str, url: str) -> None:
        """Also when it only prepares: a tokenizer that is trained anew would not fit the checkpoints."""
        try:
            if self.settings.backup.url:
                restore_if_unfinished(self.workspace, open_destination(url), name)
        except PipelineError as failure:
            if self.settings.reaches("backup"):
                raise
            warn(f"{failure} So this run does not look for checkpoints there.")
