"""Finds out all that can be known of a run before it starts, for `bert-pipeline check` and the flow's first task."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import psutil
from attrs import evolve
from rich.filesize import decimal

from bert_core.cluster.jobs import DevicesJob
from bert_core.errors import DamagedOutput, Problems, UserError
from bert_core.events import warn
from bert_core.files import bytes_in
from bert_core.hardware.devices import Devices, Workers, choose_workers, usable_devices
from bert_core.settings import STAGES, Settings, Stage
from bert_core.storage.record import RunRecord
from bert_core.storage.store import Output, Spec
from bert_core.workspace import Workspace
from bert_pipeline.plan import keys
from bert_pipeline.plan.estimates import Estimates, estimate
from bert_pipeline.plan.night_plan import plan_night
from bert_pipeline.plan.plan import Plan, make_plan
from bert_pipeline.plan.request import Request
from bert_pipeline.plan.training_plan import TrainingPlan
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Samples, Shards
from training.jobs import MODEL

SURELY_NEEDED = 0.6
"""A run is refused only if less than this share of the estimated disk space is free."""


@dataclass
class CheckResult:
    problems: Problems = field(default_factory=Problems)
    plan: Plan | None = None
    cached: list[Stage] = field(default_factory=list)
    workers: Workers | None = None
    estimates: Estimates | None = None

    def rows(self) -> list[tuple[str, str]]:
        rows = [("Run", self.plan.record.name), ("Cached", ", ".join(self.cached) or "nothing")] if self.plan else []
        if self.workers:  # A short run takes fewer GPUs, which is known only once the shards are.
            is_upper_bound = self.workers.device != "cpu" and self.workers.number > 1
            rows.append(("Workers", f"up to {self.workers}" if is_upper_bound else str(self.workers)))
        if not self.estimates:
            return rows
        return rows + self.estimates.rows() + ([("Advice", self.estimates.advice)] if self.estimates.advice else [])


def check_request(request: Request, *, dry_run: bool = False) -> CheckResult:
    """Plans the run and collects its problems. A dry run restores nothing, and spends longer on the estimates."""
    found, workspace = CheckResult(), request.workspace
    devices, is_trained = Devices(), False
    with found.problems.noted():
        plan = make_plan(request)
        if plan.settings.nightly:
            plan = plan_night(plan, workspace, dry_run=dry_run)
        found.plan = plan
        if plan.night and plan.night.is_unchanged:
            return found
        with suppress(DamagedOutput):  # The search ends at the first output that is missing or damaged.
            for stage in _cached_stages(plan, workspace):
                found.cached.append(stage)
        earlier = RunRecord.find(workspace.runs / plan.record.name)  # A restored run has a model but no shards.
        is_trained = "train" in found.cached or bool(earlier and earlier.has_model)
    if request.settings.trains and not is_trained:
        with found.problems.noted():
            found.workers, devices = find_workers(request.settings)
    if not found.plan:
        return found

    found.plan = plan = evolve(found.plan, workers=found.workers)
    done = [*found.cached, "train", "backup"] if is_trained else found.cached
    to_do = [stage for stage in STAGES if plan.settings.reaches(stage) and stage not in done]
    if dry_run or (to_do and not is_trained):
        with found.problems.noted():
            found.estimates = estimate(
                plan.settings,
                to_do,
                found.workers or Workers(1),
                devices,
                sources=plan.sources,
                tokenizer=plan.tokenizer,
                start=plan.start,
                tasks=plan.tasks,
                baselines=len(plan.baselines),
                thorough=dry_run,
            )
    if found.estimates:
        with found.problems.noted():
            _require_disk(found.estimates)
        with found.problems.noted():
            if found.workers:
                _require_memory(found.estimates, found.workers, devices)
    return found


def find_workers(settings: Settings) -> tuple[Workers, Devices]:
    """Looks for GPUs where training will run: on the given Ray cluster, or else on this machine."""
    ray = current_session().ray
    devices = Devices(*ray.call(DevicesJob())) if ray.address else usable_devices()
    place = f"the Ray cluster at {ray.address}" if ray.address else "this machine"
    return choose_workers(settings.train, devices, place), devices


def _cached_stages(plan: Plan, workspace: Workspace) -> Iterator[Stage]:
    """Yields the stages that the store has, in order, and raises DamagedOutput at the first that it lacks."""
    store = workspace.store

    def get(spec: Spec) -> Output:
        return store.get(spec.kind, spec.key)

    settings, corpus = plan.settings, keys.corpus_in(get(keys.download(plan)), plan, store)
    yield "download"
    if settings.is_finetuning:
        get(TrainingPlan.of(plan, corpus, store).spec)
        yield "train"
        return
    samples = Samples.of([get(keys.preprocess(corpus, plan, phase, store)) for phase in range(len(settings.phases))])
    yield "preprocess"
    specs = [keys.balance_for_run(each, settings.balance, plan.record, workspace) for each in samples.phases]
    shards = Shards.of(list(map(get, specs)), samples)
    yield "balance"
    trained = get(TrainingPlan.of(plan, shards, store).spec)
    yield "train"
    if plan.tasks:
        digests = [trained.digest(f"{MODEL}/")]
        for model in plan.baselines.values():
            digests.append(model.digest or get(keys.untrained_model(samples.phases[0], plan)).digest(f"{MODEL}/"))
        for digest in digests:
            get(keys.evaluate(digest, keys.task_digests(corpus, samples, plan), settings))
        yield "evaluate"


def _require_disk(estimates: Estimates) -> None:
    session = current_session()
    home = session.workspace.home
    free = shutil.disk_usage(home).free
    if session.ray.shares_no_disk or estimates.disk_bytes <= free:
        return
    message = (
        f"The run needs about {decimal(estimates.disk_bytes)} in {home}, and {decimal(free)} are free. "
        "Free some with `bert-pipeline gc`, or name another workspace with --home."
    )
    # The store may hold much of it already, as parts and checkpoints.
    if SURELY_NEEDED * estimates.disk_bytes > free + bytes_in(session.store.root):
        raise UserError(message)
    warn(message)


def _require_memory(estimates: Estimates, workers: Workers, devices: Devices) -> None:
    if workers.device != "cpu":
        memory = devices.memory
    elif current_session().ray.address:
        return  # A cluster does not tell us how much memory its machines have.
    else:
        memory = psutil.virtual_memory().total // workers.number
    if not memory or (estimates.memory_bytes or 0) <= memory:
        return
    message = f"Each worker needs about {decimal(estimates.memory_bytes or 0)} of memory, and has {decimal(memory)}."
    if (estimates.least_memory_bytes or 0) > memory:
        raise UserError(f"{message} Choose a smaller model, or share it among more GPUs with train.zero_stage.")
    warn(f"{message} Lower train.micro_batch_tokens, or set train.activation_checkpointing=true.")
