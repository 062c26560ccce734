"""All that can be known of a run before it starts: for `bert-pipeline check`, and as the flow's first task."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field

import psutil
from rich.filesize import decimal

from bert_core.errors import DamagedOutput, Problems, UserError
from bert_core.events import warn
from bert_core.files import bytes_in
from bert_core.hardware.devices import Devices, Workers
from bert_core.settings import STAGES, Settings, Stage
from bert_core.storage.record import latest_run
from bert_core.workspace import Workspace
from bert_pipeline.cluster import Ray, find_workers
from bert_pipeline.nightly.night import Night, plan_night
from bert_pipeline.plan.estimates import Estimates, estimate
from bert_pipeline.plan.keys import Specs
from bert_pipeline.plan.plan import Plan, make_plan

SURELY_NEEDED = 0.6
"""A run is refused only if not even this share of the estimated disk is free."""


@dataclass
class Findings:
    problems: Problems = field(default_factory=Problems)
    plan: Plan | None = None
    night: Night | None = None
    cached: list[Stage] = field(default_factory=list)
    workers: Workers | None = None
    estimates: Estimates | None = None

    def rows(self) -> list[tuple[str, str]]:
        rows = [("Run", self.plan.record.name), ("Cached", ", ".join(self.cached) or "nothing")] if self.plan else []
        if self.workers:  # A short run takes fewer GPUs, which is known only once the shards are.
            is_upper_bound = self.workers.device != "cpu" and self.workers.number > 1
            rows.append(("Workers", f"up to {self.workers}" if is_upper_bound else str(self.workers)))
        return rows + (self.estimates.rows() if self.estimates else [])


def check(settings: Settings, workspace: Workspace, ray: Ray, *, only_looks: bool = False) -> Findings:
    """If it `only_looks`, no run follows, and the estimates may take their time."""
    found, devices = Findings(), Devices()
    with found.problems.noted():
        found.plan = make_plan(settings, workspace)
        if settings.nightly:
            found.plan, found.night = plan_night(found.plan, settings, workspace, only_looks=only_looks)
            if found.night.is_unchanged:
                return found
        with suppress(DamagedOutput):  # its stage will mend it
            found.cached = Specs(settings, found.plan, workspace.store).find_cached()
    earlier = latest_run(workspace.runs, settings)  # if it was restored, its shards are not there to tell
    is_restored = found.plan and earlier and earlier.name == found.plan.record.name and "train" in earlier.outputs
    is_trained = "train" in found.cached or is_restored
    if settings.trains and not is_trained:
        with found.problems.noted():
            found.workers, devices = find_workers(settings, ray)

    to_do = [stage for stage in STAGES if settings.reaches(stage) and stage not in found.cached]
    if found.plan and (only_looks or (to_do and not is_trained)):
        with found.problems.noted():
            workers = found.workers or Workers(1)
            to_do = [stage for stage in to_do if not (is_trained and stage in ("train", "backup"))]
            found.estimates = estimate(settings, found.plan, to_do, workers, devices, thorough=only_looks)
        if found.estimates:
            with found.problems.noted():
                _require_disk(found.estimates, workspace, shares_no_disk=ray.shares_no_disk)
            with found.problems.noted():
                if found.workers:
                    _require_memory(found.estimates, found.workers, devices, is_here=not ray.address)
    return found


def _require_disk(estimates: Estimates, workspace: Workspace, *, shares_no_disk: bool) -> None:
    free = shutil.disk_usage(workspace.home).free
    if shares_no_disk or estimates.disk_bytes <= free:
        return
    message = (
        f"The run needs about {decimal(estimates.disk_bytes)} in {workspace.home}, and {decimal(free)} are free. "
        "Free some with `bert-pipeline gc`, or name another workspace with --home."
    )
    # The store may hold much of it already, as parts and checkpoints.
    if SURELY_NEEDED * estimates.disk_bytes > free + bytes_in(workspace.store.root):
        raise UserError(message)
    warn(message)


def _require_memory(estimates: Estimates, workers: Workers, devices: Devices, *, is_here: bool) -> None:
    on_cpu = workers.device == "cpu"
    memory = psutil.virtual_memory().total // workers.number * is_here if on_cpu else devices.memory
    if not memory or (estimates.memory_bytes or 0) <= memory:
        return
    message = f"Each worker needs about {decimal(estimates.memory_bytes or 0)} of memory, and has {decimal(memory)}."
    if (estimates.least_memory_bytes or 0) > memory:
        raise UserError(f"{message} Choose a smaller model, or share it among more GPUs with train.zero_stage.")
    warn(f"{message} Lower train.micro_batch_tokens, or set train.activation_checkpointing=true.")
