"""A nightly run's last steps: the gate before the backup, and after it the move of `latest`."""

from typing import Any

from prefect.events import emit_event

from bert_core.errors import Diverged, UserError
from bert_core.events import say, warn
from bert_core.scores.wording import main_metric
from bert_core.storage.store import Output
from bert_pipeline.nightly.gate import Measured, decide
from bert_pipeline.nightly.gate_report import gate_report
from bert_pipeline.nightly.model_line import LINK, LOSS, Attempt, ModelLine
from bert_pipeline.output_dir import copy_to_output_dir
from bert_pipeline.plan.training_plan import absolute
from tasks.chain import OUTAGE_DELAYS
from tasks.evaluate import evaluate_model
from tasks.gate_losses import can_read, losses_of, remember_seen, unseen_samples
from tasks.publish import copy_card
from tasks.run import Run
from training.jobs import MODEL


def gate(run: Run) -> None:
    if not (night := run.night):
        return
    trained, scores = run.outputs["train"], run.outputs.get("evaluate")
    models = run.chain.task("gate", lambda: _fetch_rivals(night.line, [LOSS, *run.plan.tasks]), OUTAGE_DELAYS)
    history = night.line.history
    trained_on = remember_seen(run)

    readers = [each for each in history.rivals(LOSS) if each.train in models and can_read(run, models[each.train])]
    samples = unseen_samples(run, trained_on, readers) if readers else None
    candidate = Measured(losses_of(run, trained, samples, "rescore-candidate") if samples else None, scores)
    task_rivals = {each.train for task in run.plan.tasks for each in history.rivals(task)}
    rivals = {}
    for number, (key, model) in enumerate(models.items()):
        role = f"best-{number}" if number else "promoted"
        reads = any(each.train == key for each in readers)
        rivals[key] = Measured(
            losses=losses_of(run, model, samples, f"rescore-{role}") if samples and reads else None,
            scores=evaluate_model(run, model, f"evaluate-{role}") if key in task_rivals else None,
        )

    decision = decide(history, trained, candidate, rivals, run.settings.promotion)
    if samples and not samples.counters["unseen"]:
        decision.notes.append("no held-out sample is new to the earlier models, so the losses favour those")
    tasks = scores.counters if scores else {}
    run.attempt = night.attempt(
        run.record,
        decision.reasons,
        notes=decision.notes,
        heldout_loss=trained.counters["heldout_loss"],
        heldout_limit=run.outputs["preprocess"].counters.get("heldout_limit"),
        scores={task: each[main_metric(each)] for task, each in tasks.items()},
        metrics={task: main_metric(each) for task, each in tasks.items()},
        best={} if decision.reasons else decision.best,
        train=trained.manifest.key,
    )
    run.describe("gate", gate_report(run.attempt, decision.comparisons, samples.counters if samples else None))


def promote(run: Run) -> None:
    """This follows the backup, so that `latest` never points at a model that is not backed up."""
    if not run.night:
        return
    assert run.attempt
    _record(run, run.attempt.model_copy(update={"place": str(run.stages["backup"].path).rpartition("/")[2]}))


def reject_diverged(run: Run, divergence: Diverged) -> None:
    """A divergence is recorded like any other attempt, or each night would repeat it."""
    assert run.night
    verdict = run.night.attempt(run.record, [str(divergence).rstrip(".")])
    run.describe("gate", gate_report(verdict, [], None))
    _record(run, verdict)


def night_summary(run: Run) -> dict[str, Any]:
    assert run.night
    line, verdict = run.night.line, run.attempt
    return {
        "name": line.name,
        "outcome": verdict.outcome if verdict else "unchanged",
        "reasons": verdict.reasons if verdict else [],
        "notes": verdict.notes if verdict else [],
        "latest_run": line.history.latest.run if line.history.latest else None,
        "latest": str(line.folder / LINK) if line.history.latest else None,
    }


def _fetch_rivals(line: ModelLine, measures: list[str]) -> dict[str, Output]:
    """Returns the models by their keys, with the latest first."""
    line.sync()  # someone may have rolled back meanwhile
    models = {}
    for key, rival in {str(each.train): each for measure in measures for each in line.history.rivals(measure)}.items():
        try:
            models[key] = line.fetch(rival)[1]
        except UserError as loss:
            if rival is line.history.latest:
                raise
            warn(f"The line's best model, of {rival.run}, is lost, so the latest takes its place. {loss}")
    return models


def _record(run: Run, verdict: Attempt) -> None:
    """The gate's decision stands as the report and the backup tell it, even if `latest` has moved since."""
    assert run.night
    line, run.attempt = run.night.line, verdict
    judged_by = line.history

    def record_once() -> None:
        line.sync()
        is_recorded = any(
            each.fingerprint == verdict.fingerprint and each.outcome != "rolled back"
            for each in line.history.since(judged_by)
        )
        line.record(*([] if is_recorded else [verdict]), judged_by=judged_by)

    run.chain.task("promote", record_once, OUTAGE_DELAYS)
    latest = line.history.latest
    if verdict.reasons:
        warn(f"{verdict.run} is not promoted: {'; '.join(verdict.reasons)}.")
    elif latest and latest.run != verdict.run:
        warn(
            f"{verdict.run} passed the gate, but {latest.run} has been made the latest model since, and stays so. "
            f"To change that: bert-pipeline rollback {line.name} --to {verdict.run}"
        )
        return
    else:
        say(f"{verdict.run} is now the latest model of {line.name}")
    resource = {"prefect.resource.id": f"bert-pipeline.model.{line.name}", "prefect.resource.name": line.name}
    emit_event(f"bert-pipeline.model.{verdict.outcome}", resource, payload=verdict.model_dump(mode="json"))
    if not verdict.reasons and (folder := absolute(run.settings.train.output_dir)):
        copy_to_output_dir(run.outputs["train"], run.settings.train.output_dir, run.workspace)
        copy_card(run, folder / MODEL)
