"""The last lines of a flow's log, which give its verdict and say where its models and its report are."""

from bert_pipeline.reports.ranking import ranking_sentence, ranking_table
from bert_pipeline.results import EvaluationResult, RunResult, SweepResult


def closing_lines(result: RunResult | EvaluationResult | SweepResult) -> list[str]:
    match result:
        case RunResult():
            return _labelled(
                {"Verdict": result.verdict, "Nightly": result.nightly, "Model": result.model}
                | _fine_tuned_models(result)
                | {"Report": result.report_html or result.report, "Backup": result.backup}
            )
        case EvaluationResult():
            scores = {f"Scores on {task}": each for task, each in result.tasks.items()}
            return _labelled({"Verdict": result.verdict} | scores | _fine_tuned_models(result))
        case SweepResult():
            header, rows = ranking_table(result)
            ranking = ["; ".join(_labelled(dict(zip(header, row, strict=True)))) for row in rows]
            return [ranking_sentence(result), *ranking, *(closing_lines(result.best) if result.best else [])]


def _fine_tuned_models(result: RunResult | EvaluationResult) -> dict[str, object]:
    return {f"Fine-tuned on {task}": folder for task, folder in result.fine_tuned.items()}


def _labelled(values: dict[str, object]) -> list[str]:
    return [f"{label}: {value}" for label, value in values.items() if value]
