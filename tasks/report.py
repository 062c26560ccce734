"""The task before the backup, which writes the run's results, its HTML report and its model's card."""

from prefect import task

from bert_core.errors import UserError
from bert_pipeline.nightly.model_line import Attempt
from bert_pipeline.plan.plan import Plan
from bert_pipeline.plan.training_plan import absolute
from bert_pipeline.reports.markdown_text import escape
from bert_pipeline.reports.run_reports import copy_card, write_reports
from bert_pipeline.reports.saved_results import SavedResults
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Report, Scores, TrainedModel
from tasks.runtime.stage import retried
from training.jobs import MODEL


@task(**retried())
def report(model: TrainedModel, scores: Scores | None, attempt: Attempt | None, plan: Plan) -> Report:
    """Writes the reports into the run's folder. `attempt` is the gate's decision, on a nightly run."""
    session = current_session()
    if not (recorder := session.recorder):
        raise UserError("Only a whole run has a report. Call the flow `pipeline`, which finds these stages cached.")
    saved = SavedResults.find(recorder.folder)
    # A run that stops before evaluation keeps the reports of an earlier attempt, which have the scores too.
    if not (saved and recorder.is_revisit and not plan.settings.reaches("evaluate")):
        saved = write_reports(
            recorder.folder,
            recorder.record,
            plan.settings,
            session.store,
            download=session.store.get("download", recorder.record.outputs["download"]),
            samples=model.samples.output if model.samples else None,
            trained=model.output,
            scores=scores.output if scores else None,
            start_digest=plan.start.digest,
            baselines=scores.baselines if scores else {},
            gate=attempt.summary if attempt else None,
            stages=session.stages,
        )
    session.add_to_report("verdict", escape(saved.verdict), leads=True)
    if not plan.night and (output_dir := absolute(plan.settings.train.output_dir)):
        copy_card(recorder.folder, output_dir / MODEL)
    return Report(recorder.folder, saved.verdict, saved.inputs)
