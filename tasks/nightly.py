"""A nightly run's two extra tasks: the gate before the backup, and the promotion after it."""

from prefect import task
from prefect.events import emit_event

from bert_core.backup.save import SavedBackup
from bert_core.errors import UserError
from bert_core.events import say, warn
from bert_core.results.data import parse_samples
from bert_core.results.training import PretrainMetrics, UnseenCounts
from bert_core.storage.kept_models import kept_tasks
from bert_core.storage.store import Output
from bert_pipeline.evaluation import Evaluator
from bert_pipeline.nightly.gate import Measured, decide
from bert_pipeline.nightly.gate_losses import can_read, losses_of, unseen_samples
from bert_pipeline.nightly.gate_report import gate_report
from bert_pipeline.nightly.model_line import LOSS, Attempt, ModelLine
from bert_pipeline.output_dir import copy_to_output_dir
from bert_pipeline.plan.plan import Plan
from bert_pipeline.plan.training_plan import absolute
from bert_pipeline.reports.run_reports import copy_card
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Corpus, Scores, TrainedModel
from tasks.runtime.artifacts import describe
from tasks.runtime.stage import OUTAGE_DELAYS, retried
from tasks.runtime.withdrawal import stop_if_withdrawn
from training.jobs import MODEL


@task(**retried(OUTAGE_DELAYS))
def gate(model: TrainedModel, scores: Scores | None, corpus: Corpus, plan: Plan) -> Attempt:
    """Compares tonight's model with its rivals, the line's latest and best models, and decides on its promotion."""
    stop_if_withdrawn()
    night, samples, metrics, settings = plan.night, model.samples, model.metrics, plan.settings
    assert night and samples and isinstance(metrics, PretrainMetrics)
    rival_models = _fetch_rivals(night.line, [LOSS, *plan.tasks])
    history, evaluator = night.line.history, Evaluator.of_run(corpus, samples, plan)

    fetched = [each for each in history.rivals(LOSS) if each.train in rival_models]
    loss_rivals = [each for each in fetched if can_read(rival_models[str(each.train)], samples, settings)]
    task_rivals = [each for name in plan.tasks for each in history.rivals(name)]
    unseen = unseen_samples(samples, night, plan.record.name, loss_rivals)
    candidate = Measured(
        losses=losses_of(model.output, unseen, settings, "rescore-candidate") if unseen else None,
        scores=scores.output if scores else None,
    )
    rivals = {}
    for number, (key, rival) in enumerate(rival_models.items()):
        role = f"best-{number}" if number else "promoted"
        on_loss, on_tasks = (any(each.train == key for each in attempts) for attempts in (loss_rivals, task_rivals))
        rivals[key] = Measured(
            losses=losses_of(rival, unseen, settings, f"rescore-{role}") if unseen and on_loss else None,
            scores=evaluator.score(rival, f"evaluate-{role}") if on_tasks else None,
        )

    decision = decide(history, model.output, candidate, rivals, settings.promotion)
    counts = UnseenCounts.model_validate(unseen.counters) if unseen else None
    if counts and not counts.unseen:
        decision.notes.append("no held-out sample is new to the earlier models, so the losses favour those")
    tasks, fine_tuned = (scores.tasks, kept_tasks(scores.output)) if scores else ({}, [])
    attempt = night.attempt(
        plan.record,
        decision.reasons,
        notes=decision.notes,
        heldout_loss=metrics.heldout_loss,
        heldout_limit=parse_samples(samples.phases[0].counters).heldout_limit,
        scores={name: each.main_score for name, each in tasks.items()},
        metrics={name: each.main_metric for name, each in tasks.items()},
        best={} if decision.reasons else decision.best,
        train=model.output.manifest.key,
        evaluate=scores.output.manifest.key if scores and fine_tuned else None,
        fine_tuned=fine_tuned,
    )
    describe("gate", gate_report(attempt, decision.comparisons, counts))
    return attempt


@task(**retried(OUTAGE_DELAYS))
def promote(attempt: Attempt, saved: SavedBackup | None, plan: Plan) -> Attempt:
    """Records the gate's decision in the line's history, which makes a model that passed the latest.

    This follows the backup, so that `latest` never points at a model that is not backed up. Only a run that diverged
    has no backup.
    """
    stop_if_withdrawn()
    assert plan.night
    line, session = plan.night.line, current_session()
    if saved:
        attempt = attempt.model_copy(update={"place": saved.url.rpartition("/")[2]})
    output_dir = None if attempt.reasons else absolute(plan.settings.train.output_dir)
    if output_dir:  # The model is fetched first, since a retry after the next step would record the night twice.
        trained = session.store.get("train", str(attempt.train))
        trained.read()
    _record_once(attempt, line)
    latest = line.history.latest
    if attempt.reasons:
        warn(f"{attempt.run} is not promoted: {'; '.join(attempt.reasons)}.")
    elif latest and latest.run != attempt.run:
        warn(
            f"{attempt.run} passed the gate, but {latest.run} has been made the latest model since, and stays so. "
            f"To change that: bert-pipeline rollback {line.name} --to {attempt.run}"
        )
        return attempt
    else:
        say(f"{attempt.run} is now the latest model of {line.name}")
    resource = {"prefect.resource.id": f"bert-pipeline.model.{line.name}", "prefect.resource.name": line.name}
    emit_event(f"bert-pipeline.model.{attempt.outcome}", resource, payload=attempt.model_dump(mode="json"))
    if output_dir:
        copy_to_output_dir(trained, plan.settings.train.output_dir, session.workspace)
        copy_card(session.workspace.runs / attempt.run, output_dir / MODEL)
    return attempt


def _fetch_rivals(line: ModelLine, measures: list[str]) -> dict[str, Output]:
    """Returns the rivals' models by their keys, with the latest first."""
    line.sync()  # Someone may have rolled back since the night began.
    models = {}
    for key, rival in {str(each.train): each for measure in measures for each in line.history.rivals(measure)}.items():
        try:
            models[key] = line.fetch(rival)[1]
        except UserError as loss:
            if rival is line.history.latest:
                raise
            warn(f"The line's best model, of {rival.run}, is lost, so the latest takes its place. {loss}")
    return models


def _record_once(attempt: Attempt, line: ModelLine) -> None:
    """Adds the attempt to the line's history, unless an earlier try got that far."""
    judged_by = line.history
    try:
        line.sync()
        since = line.history.since(judged_by)
        if any(each.fingerprint == attempt.fingerprint and each.outcome != "rolled back" for each in since):
            line.record(judged_by=judged_by)
        else:
            line.record(attempt, judged_by=judged_by)
    except Exception:
        line.history = judged_by  # A retry must start from the history that the gate saw.
        raise
